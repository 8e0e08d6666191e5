"""The classes of an operand by where it comes from, which a compiler folds into the op."""

import functools
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xlacore.conformance._forms._roles import Role
from xlacore.conformance._programs import Generator, array_of, dtypes, ops
from xlacore.ir import Array, Tensor, TensorType, Value
from xlacore.ir import tensor as xp

_WIDER = dict.fromkeys(("pred", "s8", "u8"), "s32") | {
    "s32": "s64",
    "bf16": "f32",
    "f16": "f32",
    "f32": "f64",
}
_NARROWER = {"s32": "s8 u8 pred", "u32": "u8", "s64": "s32", "f32": "bf16 f16 s8 s32", "f64": "f32"}
RARE_SOURCES = ("dynamic slice", "gather", "identity", "iota", "reduce")
_CHANCE_OF_A_CHAIN = 0.35


class Operand(NamedTuple):
    name: str
    """Without one, it is always an argument."""
    type: TensorType
    role: Role

    def sources(self) -> dict[str, list[str]]:
        """Return the kinds of op that can give this operand, each with its own classes."""
        type, name = self.type, self.type.element.name
        is_free, has_several = not self.role.is_fragile and type.size > 0, type.size > 1
        is_signed = type.kind == "signed" or (type.kind == "float" and type.element.bits > 8)
        is_real = type.kind not in ("bool", "complex")
        holds_indices = is_real and max(type.dims or [0]) <= 2 ** (type.element.bits // 2)
        is_array, is_matrix = type.rank > 0 and type.size > 0, type.rank > 1 and type.size > 0
        found = {
            "argument": ["argument"],
            "constant": ["constant", *["hard constant"] * bool(self.role.styles)],
            **{f"constant {n}": [f"constant {n}"] * is_free for n in self.role.shortcuts},
            "convert": ["narrowing"] * (name in _WIDER)
            + ["widening"] * (name in _NARROWER) * is_free,
            "transpose": ["swap", "transpose", "identity transpose"] * is_matrix,
            "slice": ["slice", "strided slice"] * is_array,
            "reshape": ["reshape"] * is_array + ["element"] * (type.size > 0),
            **{own: [own] * is_array for own in ("reverse", "dynamic slice", "gather")},
            "concatenate": ["concatenate"] * has_several,
            "pad": ["pad", "crop", "interior pad"] * (has_several and is_free),
            "broadcast": (["scalar"] * is_array + ["row", "column"] * is_matrix) * is_free,
            "arithmetic": ["multiply", *["scale", "negate"] * is_signed] * (is_free and is_real),
            "reduce": ["reduce"] * (is_free and is_signed),
            "iota": ["iota"]
            * (is_free and is_array and holds_indices and bool(self.role.shortcuts)),
            "identity": ["identity"],
        }
        return {source: ways for source, ways in found.items() if ways}


class Production:
    """Emits the producer of an operand. Its parameters are worked out from what it should give."""

    def __init__(
        self, g: Generator, operand: Operand, style: str, parameters: dict[Value, Any], seed: int
    ) -> None:
        self.g, self.type, self._style, self._parameters = g, operand.type, style, parameters
        self._is_fragile = operand.role.is_fragile
        self._rng, draw = random.Random(seed), operand.role.draw
        self._wanted = functools.lru_cache(1)(
            lambda s: np.asarray(draw(Generator(f"{seed} {s}"), self.type, s), self.type.dtype)
        )

    def _parameter(self, derive: Callable[[Array], Any] = np.asarray) -> Value:
        def array(style: str) -> Array:
            with np.errstate(all="ignore"):
                return np.array(derive(self._wanted(style)), order="C")

        value = self.g.given(array(self._style))
        self._parameters[value] = array
        return value

    def _input(self, derive: Callable[[Array], Any] = np.asarray) -> Value:
        """Like `_parameter`, but at times with a producer too, since compilers fold such chains."""
        if self._rng.random() > _CHANCE_OF_A_CHAIN:
            return self._parameter(derive)

        def draw(g: Generator, type: TensorType, style: str) -> Array:
            with np.errstate(all="ignore"):
                return np.asarray(derive(self._wanted(style)))

        array, seed = draw(self.g, self.type, self._style), self._rng.getrandbits(32)
        role = Role(draw, (), (), self._is_fragile)
        operand = Operand("", TensorType(array.dtype, array.shape), role)
        sources = [ways for name, ways in operand.sources().items() if name not in RARE_SOURCES]
        way = self._rng.choice(self._rng.choice([own for own in sources if own != ["constant"]]))
        return Production(self.g, operand, self._style, self._parameters, seed).emit(way)

    def emit(self, producer: str) -> Value:
        g, given, made, rng = self.g, self._parameter, self._input, self._rng
        dims, rank, dtype = self.type.dims, self.type.rank, self.type.dtype
        axis = rng.choice([a for a in range(rank) if dims[a] > 1] or [0])
        match producer.split():
            case ["constant"] | ["hard", "constant"]:
                return g.constant(self._wanted(self._style))
            case ["constant", text]:
                (x,) = array_of([(int if text.strip("-").isdigit() else float)(text)], dtype)
                is_broadcast = rng.random() < 0.7
                return g.full(self.type, x) if is_broadcast else g.constant(np.full(dims, x, dtype))
            case ["scalar" | "row" | "column" as kept]:
                some = [a for a in range(rank - 1) if rng.random() < 0.7] or [0]
                return self._broadcast({"scalar": [], "row": [rank - 1], "column": some}[kept])
            case ["swap"] | ["transpose"] | ["identity", "transpose"]:
                order = list(range(rank))
                while producer == "transpose" and order == sorted(order):
                    rng.shuffle(order)
                order[-2:] = order[-2:][:: -1 if producer == "swap" else 1]
                x = made(lambda x: x.transpose(np.argsort(order)))
                return g("transpose", x, permutation=order)
            case ["slice"] | ["strided", "slice"]:
                step, low = 1 + (producer != "slice"), rng.randint(0, 3)
                # What the slice skips holds other elements of the operand.
                places = sum(divmod(np.arange(-low, dims[axis] * step + (low < 2)), step))
                x = made(lambda x: x.take(places, axis, mode="wrap"))
                return g.slice(x, axis, low, low + dims[axis] * step, step)
            case ["element"]:  # as in `weights[:, :, 1]`
                at = rng.randint(0, rank)
                x = given(lambda x: np.stack([np.roll(x, 1), x, np.zeros_like(x)], at))
                return g("reshape", g.slice(x, at, 1, 2), dims=dims)
            case ["dynamic", "slice"]:  # its start is clamped
                x = given(lambda x: x.take(range(-2, dims[axis]), axis, mode="wrap"))
                starts = [given(lambda x: np.int32(9))] * rank
                return g("dynamic_slice", x, *starts, slice_sizes=dims)
            case ["gather"]:
                indices = given(lambda x: np.roll(np.arange(dims[axis], dtype=np.int32), -1))
                return g.take(given(lambda x: np.roll(x, 1, axis)), indices, axis)
            case ["reverse"]:
                return g("reverse", made(lambda x: np.flip(x, axis)), dimensions=[axis])
            case ["reshape"]:
                other = rng.choice([(-1,), (dims[0], 1, -1), (-1, dims[0])][rank == 1 :])
                return g("reshape", made(lambda x: x.reshape(other)), dims=dims)
            case ["concatenate"]:
                cut = [rng.randrange(1, dims[axis])]
                x = made(lambda x: np.split(x, cut, axis)[0])
                y = made(lambda x: np.split(x, cut, axis)[1])
                return g("concatenate", x, y, dimension=axis)
            case ["pad"] | ["crop"] | ["interior", "pad"]:
                return self._pad(producer, axis)
            case ["negate"]:
                return g("negate", given(lambda x: (-x).astype(dtype)))
            case ["multiply"]:
                return g("multiply", made(), given(np.ones_like))
            case ["scale"]:
                return g("multiply", made(lambda x: (-x).astype(dtype)), g.full(self.type, -1))
            case ["reduce"]:
                return ops.reduce(
                    Tensor(g, given(lambda x: np.stack([x, x], -1))), "maximum", rank
                ).value
            case ["widening"] | ["narrowing"]:
                table = _NARROWER if producer == "widening" else _WIDER
                source = rng.choice(dtypes(table[self.type.element.name]))
                return g.convert(made(lambda x: x.astype(source)), self.type.dtype)
            case ["iota"]:
                return g.iota(self.type.dtype, dims, axis)
            case ["identity"]:
                zeros, ones = [0] * rank, [1] * rank
                identities: dict[str, dict[str, Any]] = {
                    "broadcast_in_dim": {"dims": dims, "broadcast_dimensions": range(rank)},
                    "convert": {"dtype": dtype},
                    "reshape": {"dims": dims},
                    "reverse": {"dimensions": []},
                    "transpose": {"permutation": range(rank)},
                    "slice": {"start_indices": zeros, "limit_indices": dims, "strides": ones},
                }
                label = rng.choice(list(identities))
                return g(label, given(), **identities[label])
        return given()

    def _pad(self, way: str, axis: int) -> Value:
        size, rank, step = self.type.dims[axis], self.type.rank, 1 + (way == "interior pad")
        edges = [(-1, 0), (0, -2), (-1, 1)] if way == "crop" else [(1, 0), (0, 1), (1, 1)]
        low, high = self._rng.choice(edges[: 2 + (size > 2)])
        places = range(low, size - high, step)
        inner = Tensor(self.g, self._input(lambda x: x.take(places, axis, mode="wrap")))
        fill = Tensor(self.g, self._parameter(lambda x: x.flat[0]))
        pairs = [(low, size - 1 - places[-1]) if own == axis else (0, 0) for own in range(rank)]
        steps = xp.replace_axis((1,) * rank, axis, step)
        return xp.pad(inner, pairs, fill if self._rng.random() < 0.5 else 0, dilations=steps).value

    def _broadcast(self, kept: Sequence[int]) -> Value:
        """Broadcast from fewer axes, as JAX writes it, or from axes of size 1, as PyTorch does."""
        rank, keeps_rank = self.type.rank, self._rng.random() < 0.3
        first = slice(1) if keeps_rank else 0
        index = tuple(slice(None) if axis in kept else first for axis in range(rank))
        x, axes = self._input(lambda x: x[index]), range(rank) if keeps_rank else kept
        return self.g("broadcast_in_dim", x, dims=self.type.dims, broadcast_dimensions=axes)
