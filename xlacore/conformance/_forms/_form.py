"""One use of an op, under construction."""

import math
import random
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from xlacore.conformance._forms._covering import Covering
from xlacore.conformance._forms._producers import RARE_SOURCES, Operand, Production
from xlacore.conformance._forms._roles import Role
from xlacore.conformance._programs import Generator, require
from xlacore.ir import Array, DType, Ints, TensorType, Value

T = TypeVar("T")
Builder = Callable[["Form"], object]

FORMS: dict[str, Builder] = {}
"""By the name of an op, the function that emits it last, choosing its classes on the way."""

_SIZES = {
    "few": (2, 3, 4, 5, 6),
    "1": (1,),
    "odd": (7, 9, 11, 15),
    "2^n": (8, 16, 16, 32, 32),
    "past 2^n": (17, 18, 20, 24, 33, 35, 36, 40),
    "large 2^n": (64, 96, 128, 256, 512, 1024, 2048),
    "past large 2^n": (65, 129, 130, 257, 1025, 4097),
}
_FILLERS = ((1, 2, 2, 2, 3, 3), (3, 4, 5, 6, 7))
"""The sizes of the axes that get no class. A window needs room to slide."""
_CHANCE_OF_RARE = 0.2


def forms_of(builder: Builder) -> Builder:
    """Register a function for the op that it is named after."""
    FORMS[f"stablehlo.{builder.__name__.lstrip('_')}"] = builder
    return builder


class Scope(NamedTuple):
    """What a form is drawn from."""

    limits: Mapping[str, str] = {}
    """For some choices, the only classes, as in ``{"rank": "2|3"}``. ``size`` is for all sizes."""
    first: Value | Ints | None = None
    """The first operand, or its sizes."""
    long: int = 0
    """The size of one axis, which may be any."""
    max_elements: int = 2**13
    plainness: float = 0
    """The chance to leave each attribute at its identity, which many shortcuts need of several."""
    style: str = "ordinary"
    min_elements: int = 0
    splat: int | None = None
    """Which operand, counted round and round, is one of the commonest constants."""
    is_sketch: bool = False
    """Whether only the classes are wanted, so that operands need no values and no producers."""


class Form:
    """Emits the op `name` and its operands' producers. `covering` or else chance picks classes."""

    def __init__(
        self, g: Generator, name: str, dtype: DType, scope: Scope, covering: Covering | None = None
    ) -> None:
        self.g, self.rng, self.name, self._scope = g, g.rng, name, scope
        self.dtype, self.type, self._covering = dtype, TensorType(dtype), covering
        # Choosing leaves `rng` alone, so the same seed and classes give the same form.
        self._choices = random.Random(g.rng.getrandbits(32))
        self._dims = scope.first.type.dims if isinstance(scope.first, Value) else scope.first
        self._last_size: int = max(self._dims or [0])
        self.max_elements = max(scope.max_elements, 2 * math.prod(self._dims or ()), 4 * scope.long)
        self.is_large = bool(scope.long or scope.min_elements)
        self.classes: dict[str, Any] = {"dtype": self.type.element.name}
        self.classes |= {"large": True} if self.is_large else {}
        self.styles, self.style_of_constants = {"ordinary"}, "ordinary"
        self.parameters: dict[Value, Callable[[str], Array]] = {}
        self.shared: list[Value] = []
        """The operands that are results of the program too."""
        start = len(g.operations)
        FORMS[name](self)
        self.operations, self.op = g.operations[start:], g.operations[-1]

    def __str__(self) -> str:
        classes = (f"{name}: {option}" for name, option in list(self.classes.items())[1:])
        return f"{repr(self.op)[1:-1][:160]} with {', '.join(classes)}"

    def pick(
        self,
        name: str,
        *options: T | None,
        plainness: float = 0,
        key: str = "",
        rare: Collection[T] = (),
    ) -> T:
        """Choose one of the classes `options`. None stands for one that is impossible here.

        The `rare` ones are seldom offered, since few programs have them or they hide other faults.
        """
        offered, limits = [own for own in options if own is not None], self._scope.limits
        wanted = limits.get(name, limits.get(key, "")).split("|")
        if not (allowed := [own for own in offered if str(own) in wanted]):
            left_out = rare if self._choices.random() > _CHANCE_OF_RARE else ()
            allowed = [own for own in offered if own not in left_out] or offered
            allowed = offered[:1] if self._choices.random() < plainness else allowed
        self._choices.shuffle(allowed)
        if self._covering:
            allowed[0] = self._covering.choose(self.classes, name, allowed)
        self.classes[name] = allowed[0]
        return allowed[0]

    def attribute(self, name: str, *options: T | None, rare: Collection[T] = ()) -> T:
        """Like `pick`, where the first option is the identity or the usual one."""
        return self.pick(name, *options, plainness=self._scope.plainness, rare=rare)

    def among(
        self,
        name: str,
        options: Mapping[str, T | None],
        is_attribute: bool = False,
        rare: Collection[str] = (),
    ) -> T:
        """Choose a class by its name, and return what it stands for."""
        possible = {key: value for key, value in options.items() if value is not None}
        plainness = self._scope.plainness * is_attribute
        return possible[self.pick(name, *possible, plainness=plainness, rare=rare)]

    def size(self, name: str, most: int, may_repeat: bool = True) -> int:
        if self.classes.get("long axis") == name and self._scope.long <= most:
            return self._scope.long
        classes = {
            **_SIZES,
            "as the last size": [self._last_size] * (self._last_size > 1) * may_repeat,
        }
        fitting = {key: [n for n in own if n <= max(most, 1)] for key, own in classes.items()}
        fitting["longest"] = fitting["past large 2^n"][3:][-1:]
        chosen = self.pick(name, *filter(fitting.get, fitting), key="size")
        self._last_size = self.rng.choice(fitting[chosen])
        return self._last_size

    def rank(self, least: int = 1, most: int = 6, rare: Collection[int] = (0, 6)) -> int:
        if self._dims is None:
            return int(self.pick("rank", *range(max(least, self.is_large), most + 1), rare=rare))
        require(len(self._dims) >= least)
        return len(self._dims)

    def shape(self, names: Sequence[str], share: int = 1, later: Sequence[str] = ()) -> Ints:
        """Return the first operand's sizes. Of the axes with one name, one gets a class.

        It takes a `share` of the elements. `later` names the sizes that the op chooses afterwards.
        """
        if self._dims is not None:
            return self._dims
        rank, most = len(names), self.max_elements // share
        dims = [self.rng.choice(_FILLERS[name in ("along", "space")]) for name in names]
        long = self.pick("long axis", *dict.fromkeys([*names, *later])) if self._scope.long else ""
        # Kernels treat the innermost axis and the outermost in ways of their own.
        order = sorted(range(rank), key=lambda a: self.rng.random() - (a in (0, rank - 1)) / 2)
        axes = {names[axis]: axis for axis in reversed(order)}
        while long and math.prod(dims) > (8 if long in later else 3 * dims[axes[long]]):
            dims[self.rng.choice([a for a in order if dims[a] > 1 and a != axes.get(long)])] -= 1
        # Only on a square can a kernel mix up two axes and still run.
        is_square = rank > 1 and not long and self.pick("square", False, True)
        last_two = [rank - 2, rank - 1] * is_square
        for name in sorted(axes, key=lambda name: (name != long, order.index(axes[name]))):
            own = [axes[name]]
            if axes[name] in last_two or (is_square and name == names[-1]):
                own = last_two * (name == names[-1])
            rest = math.prod(n for axis, n in enumerate(dims) if axis not in own)
            room = (8 if long in later else most) // rest
            if name == long:
                dims[own[0]] = self._scope.long
            elif own:
                size = self.size(name, math.isqrt(room) if len(own) > 1 else room, not is_square)
                dims = [size if axis in own else n for axis, n in enumerate(dims)]
        while 0 < math.prod(dims) <= self._scope.min_elements:
            axis = self.rng.choice([axis for axis in order if dims[axis] > 1] or order)
            for own_axis in last_two if axis in last_two else [axis]:
                dims[own_axis] += dims[own_axis] // 3 + 1
        return tuple(dims)

    def any_shape(self, least: int = 1, share: int = 1, later: Sequence[str] = ()) -> Ints:
        rank = self.rank(least)
        names = ["first axis", *["middle axis"] * (rank - 2), "last axis"]
        return self.shape(names[len(names) - rank :], share, later)

    def shape_along(self, share: int = 1, is_last: bool = False) -> tuple[Ints, int]:
        """Return sizes, and the axis along which the op works."""
        last = self.rank() - 1
        middle = self.rng.randrange(1, last) if last > 1 else None
        axes = {"last": last, "first": 0 if last else None, "middle": middle}
        axis = last if is_last else self.among("axis", axes)
        return self.shape(["before"] * axis + ["along"] + ["behind"] * (last - axis), share), axis

    def axes(self, rank: int, **further: list[int] | None) -> list[int]:
        every = list(range(rank))
        options = {"last": every[-1:], **further}
        if rank > 1:
            options |= {"first": [0], "all": every}
        if rank > 2:
            options |= {"middle": [self.rng.randrange(1, rank - 1)], "alternate": every[::2]}
            options |= {"leading": every[:-1], "trailing": every[1:][-self.rng.randint(2, 3) :]}
        return self.among("axes", options, rare=["none", "descending"])

    def operand(self, name: str, dims: Sequence[int], role: Role, dtype: Any = None) -> Operand:
        return Operand(name, TensorType(self.dtype if dtype is None else dtype, tuple(dims)), role)

    def values(self, *operands: Operand) -> list[Value]:
        """Choose where the operands come from, and return them."""
        given = self._scope.first if isinstance(self._scope.first, Value) else None
        values, has_constant = [given] if given else [], False
        for x in operands[len(values) :]:
            twins = {o.name: v for o, v in zip(operands, values, strict=False) if o.type == x.type}
            twins = {} if x.role.is_fragile else twins
            sources = x.sources() | {name: [name] for name in twins}
            # A constant hides much of the op, but arithmetic is often done with one.
            numbers = [own for own in sources if own.startswith("constant ")]
            usual = 2 * (len(numbers) > 2 and bool(values) and not has_constant)
            rare = [*RARE_SOURCES, *numbers[usual:]]
            if (splat := self._scope.splat) is not None and splat % len(operands) == len(values):
                sources, rare = {own: sources[own] for own in numbers[:5]} or sources, []
            way = "argument"
            if x.name:
                plainness = self._scope.plainness / 4
                source = self.pick(x.name, *sources, plainness=plainness, key="operands", rare=rare)
                way, *others = sources[source]
                way = self.pick(f"{source} of {x.name}", way, *others) if others else way
            has_constant |= "constant" in way
            values.append(twins.get(way) or self.produce(x, way))
        named = {x.name: v for x, v in zip(operands, values, strict=True) if x.name in self.classes}
        made = [name for name in named if self.classes[name] not in ("argument", *named)]
        if made and (name := self.pick("also a result", "none", *made, rare=made)) != "none":
            self.shared.append(named[name])
        return values

    def produce(self, operand: Operand, producer: str = "argument") -> Value:
        style, seed = self._scope.style, self.rng.getrandbits(32)
        if producer == "hard constant":
            style = self.style_of_constants = self.rng.choice(sorted(operand.role.styles))
        elif producer.endswith(("inf", "nan")):
            self.style_of_constants = "limits"
        self.styles.update(operand.role.styles)
        if self._scope.is_sketch:
            return Value(operand.type)
        return Production(self.g, operand, style, self.parameters, seed).emit(producer)
