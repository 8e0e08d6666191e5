"""The classes of an operand by where it comes from, which a compiler folds into the op."""

import functools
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


class Operand(NamedTuple):
    name: str
    """Without one, it is always an argument."""
    type: TensorType
    role: Role

    def producers(self) -> list[str]:
        type, name = self.type, self.type.element.name
        found = ["constant", *["hard constant"] * bool(self.role.styles)]
        found += ["narrowing"] * (name in _WIDER)
        if type.size > 1:
            found += ["slice", "strided slice", "reverse", "reshape", "concatenate", "gather"]
            found += ["transpose", "shared transpose"] * (type.rank > 1)
        if self.role.is_fragile or not type.size:
            return found
        found += [f"constant {number}" for number in self.role.shortcuts]
        found += ["widening"] * (name in _NARROWER)
        if type.kind == "signed" or (type.kind == "float" and type.element.bits > 8):
            found += ["negate", "multiply", "shared multiply", "reduce"]
        found += ["broadcast scalar"] * (type.rank > 0) + ["pad"] * (type.size > 1)
        found += ["broadcast row", "broadcast column"] * (type.rank > 1)
        if self.role.shortcuts and type.kind not in ("bool", "complex") and type.rank:
            found += ["iota"] * (max(type.dims) <= 2 ** (type.element.bits // 2))
        return found


class Production:
    """Emits the producer of an operand. Its parameters are worked out from what it should give."""

    def __init__(self, g: Generator, operand: Operand, style: str, parameters: dict[Value, Any]):
        self.g, self.type, self._style, self._parameters = g, operand.type, style, parameters
        seed, draw = g.rng.getrandbits(32), operand.role.draw
        self._wanted = functools.lru_cache(1)(
            lambda s: draw(Generator(f"{seed} {s}"), self.type, s)
        )

    def _parameter(self, derive: Callable[[Array], Any] = np.asarray) -> Value:
        def array(style: str) -> Array:
            with np.errstate(all="ignore"):
                return np.array(derive(self._wanted(style)), order="C")

        value = self.g.given(array(self._style))
        self._parameters[value] = array
        return value

    def emit(self, producer: str) -> Value:
        g, given, dims, rank = self.g, self._parameter, self.type.dims, self.type.rank
        axis = g.rng.choice([a for a in range(rank) if dims[a] > 1] or [0])
        match producer.removeprefix("shared ").split():
            case ["constant"] | ["hard", "constant"]:
                return g.constant(self._wanted(self._style))
            case ["constant", text]:
                (x,) = array_of(
                    [(int if text.strip("-").isdigit() else float)(text)], self.type.dtype
                )
                return g.full(self.type, x) if g.chance(0.7) else g.constant(np.full(dims, x))
            case ["broadcast", kept]:
                some = [a for a in range(rank - 1) if g.chance(0.7)] or [0]
                return self._broadcast({"scalar": [], "row": [rank - 1], "column": some}[kept])
            case ["transpose"]:
                order = g.shuffled(range(rank))
                if order == sorted(order) or g.chance():
                    order = [*range(rank - 2), rank - 1, rank - 2]
                return g.transpose(given(lambda x: x.transpose(np.argsort(order))), order)
            case ["slice"] | ["strided", "slice"]:
                step, low = 1 + (producer != "slice"), g.rng.randint(0, 3)
                # What the slice skips holds other elements of the operand.
                places = sum(divmod(np.arange(-low, dims[axis] * step + (low < 2)), step))
                x = given(lambda x: x.take(places, axis, mode="wrap"))
                return g.slice(x, axis, low, low + dims[axis] * step, step)
            case ["gather"]:
                indices = given(lambda x: np.roll(np.arange(dims[axis], dtype=np.int32), -1))
                return g.take(given(lambda x: np.roll(x, 1, axis)), indices, axis)
            case ["reverse"]:
                return g("reverse", given(lambda x: np.flip(x, axis)), dimensions=[axis])
            case ["reshape"]:
                other = g.rng.choice([(-1,), (dims[0], 1, -1), (-1, dims[0])][rank == 1 :])
                return g("reshape", given(lambda x: x.reshape(other)), dims=dims)
            case ["concatenate"]:
                cut = [g.rng.randrange(1, dims[axis])]
                x, y = (
                    given(lambda x: np.split(x, cut, axis)[0]),
                    given(lambda x: np.split(x, cut, axis)[1]),
                )
                return g("concatenate", x, y, dimension=axis)
            case ["pad"]:
                low, high = g.rng.choice([(1, 0), (0, 1), (1, 1)][: 2 + (dims[axis] > 2)])
                inner = Tensor(g, given(lambda x: x.take(range(low, dims[axis] - high), axis)))
                edges = [(low, high) if own == axis else (0, 0) for own in range(rank)]
                return xp.pad(
                    inner, edges, Tensor(g, given(lambda x: x.flat[0])) if g.chance() else 0
                ).value
            case ["negate"]:  # NumPy negates s4 in s8
                return g("negate", given(lambda x: np.negative(x).astype(x.dtype)))
            case ["multiply"]:
                return g("multiply", given(), given(np.ones_like))
            case ["reduce"]:
                return ops.reduce(
                    Tensor(g, given(lambda x: np.stack([x, x], -1))), "maximum", rank
                ).value
            case ["widening"] | ["narrowing"]:
                table = _NARROWER if producer == "widening" else _WIDER
                source = g.rng.choice(dtypes(table[self.type.element.name]))
                return g.convert(given(lambda x: x.astype(source)), self.type.dtype)
            case ["iota"]:
                return g.iota(self.type.dtype, dims, axis)
        return given()

    def _broadcast(self, kept: Sequence[int]) -> Value:
        """Broadcast from fewer axes, as JAX writes it, or from axes of size 1, as PyTorch does."""
        rank, keeps_rank = self.type.rank, self.g.chance(0.3)
        first = slice(1) if keeps_rank else 0
        index = tuple(slice(None) if axis in kept else first for axis in range(rank))
        x, axes = self._parameter(lambda x: x[index]), range(rank) if keeps_rank else kept
        return self.g("broadcast_in_dim", x, dims=self.type.dims, broadcast_dimensions=axes)
