"""The classes of values. Which ones an operand gets depends on what its op does with it."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from xlacore.conformance._programs import Generator, hard_values, mixed_values, small_integers
from xlacore.ir import Array, TensorType, integer_range

NOT_FINITE = ("not_finite: NaN first", "not_finite: NaN last", "not_finite: infinities")
_NEGATIVE = "ordinary: negative"
_WHOLE = "accuracy: whole numbers"
_ONE_LIMIT, _ONE_ZERO = "limits: all alike", "limits: all -0"
STYLES = (
    *("ordinary", "accuracy", _WHOLE, _NEGATIVE, "ordinary: positive", "ties", "out_of_range"),
    *("limits", "limits: second draw", "limits: third draw", _ONE_LIMIT, _ONE_ZERO, *NOT_FINITE),
)
"""A program runs once for each style that its operands have. Each name starts with the variant of
the cases that test such values alone, so that a known failure of those covers it too."""


class Role(NamedTuple):
    draw: Callable[[Generator, TensorType, str], Array]
    """Gives an array in a style. It takes a style that is not its own for ``ordinary``."""
    styles: Collection[str] = ()
    shortcuts: Sequence[float] = (0, 1)
    """The constants that invite a compiler to leave the op out, or to take a cheaper one."""
    is_fragile: bool = False
    """Whether its elements keep a promise together, so that a producer may only rearrange them."""


def fixed(value: Any) -> Role:
    return Role(lambda g, type, style: np.full(type.dims, value, type.dtype), (), (), True)


def sprinkled(g: Generator, array: Array, style: str) -> Array:
    """Put NaNs or infinities at one end and, more or less densely, in each place of a window."""
    type, flat, rng = TensorType(array.dtype), array.flatten(), g.numpy_rng()
    if style not in NOT_FINITE or type.kind != "float" or type.element.bits < 16 or not array.size:
        return array
    places = rng.random(array.size) < g.rng.choice([0, 1 / 64, 1 / 16, 1 / 6])
    places[(0, -1, g.rng.randrange(array.size))[NOT_FINITE.index(style)]] = True
    flat[places] = rng.choice([math.nan] if "NaN" in style else [math.inf, -math.inf], places.sum())
    return flat.reshape(array.shape)


def _terms(g: Generator, type: TensorType, style: str) -> Array:
    if style in (_NEGATIVE, _WHOLE) and type.kind != "complex":
        terms = np.asarray(-g.numpy_rng().integers(1, 4, type.dims))
        if style == _WHOLE and type.element.bits > 16 and type.size:
            # Their sums are exact, so a lost digit shows however long they are.
            terms.flat[[g.rng.randrange(type.size) for _ in range(4)]] = -2051
        return terms.astype(type.dtype)
    if style == "accuracy" and (type.kind != "float" or type.element.bits > 8):
        return g.varied_array(type.dtype, *type.dims)
    if style == "limits" and type.kind not in ("float", "complex"):
        return mixed_values(g.rng, type)
    if style in NOT_FINITE and type.kind == "float" and type.element.bits > 16:
        return sprinkled(g, g.varied_array(type.dtype, *type.dims), style)
    return sprinkled(g, small_integers(g.rng, type, 3 if type.element.bits > 8 else 1), style)


def _factors(g: Generator, type: TensorType, style: str) -> Array:
    """Return numbers whose product is exact in any order, and seldom 0."""
    array = g.numpy_rng().choice([1, 1, -1] if type.kind != "bool" else [1], type.dims)
    array = np.asarray(array).astype(type.dtype)
    # One factor has more digits than a narrower float holds.
    is_wide = type.kind == "float" and type.element.bits > 16
    for factor in [*[2 * (style != "ties")] * 5, 1 + 2**-10 if is_wide else 1] * bool(array.size):
        array.flat[g.rng.randrange(array.size)] = factor
    if style == _NEGATIVE and type.kind in ("signed", "float"):
        array = np.where(array > 0, -array, array)
    return sprinkled(g, array, style)


def _keys(g: Generator, type: TensorType, style: str) -> Array:
    rng = g.numpy_rng()
    if style == "ties":
        return small_integers(g.rng, type, 1)
    if style.startswith("limits"):
        pool = hard_values(type.dtype)
        pool = pool[pool == pool]
        if style == _ONE_LIMIT:
            pool = np.array([g.rng.choice([pool.min(), pool.max()])])
        elif style == _ONE_ZERO:
            pool = pool[pool == 0][-1:]
        return np.asarray(rng.choice(pool, type.dims))
    if not style.startswith("ordinary:"):
        return sprinkled(g, g.varied_array(type.dtype, *type.dims), style)
    # On one side of zero, a stray zero wins a maximum or a minimum.
    if type.kind == "bool":
        return np.asarray((rng.random(type.dims) < 2 / (type.size + 4)) == ("negative" in style))
    most = 12 if type.kind == "float" else min(integer_range(type.dtype)[1] // 2 + 1, 1000)
    sizes = rng.uniform(1, most, type.dims) * (-1 if "negative" in style else 1)
    return np.asarray(sizes if type.kind == "float" else sizes.astype(int)).astype(type.dtype)


def _moved(g: Generator, type: TensorType, style: str) -> Array:
    if style == "limits":
        return mixed_values(g.rng, type)
    return _keys(g, type, style if style == _NEGATIVE and type.kind != "complex" else "ordinary")


def _ranked(g: Generator, type: TensorType, style: str) -> Array:
    """Return keys without NaN and -0, whose order backends need not agree on."""
    keys = _keys(g, type, "ordinary" if style in NOT_FINITE else style)
    return np.where(np.abs(keys.astype(float)) < 1e-3, np.zeros_like(keys), keys)


_ORDERED = (_NEGATIVE, "ordinary: positive", "ties", "limits")
MOVED = Role(_moved, [_NEGATIVE, "limits"])
TERMS = Role(_terms, ["accuracy", _NEGATIVE, *NOT_FINITE])
FINITE_TERMS = Role(lambda g, t, style: _terms(g, t, style * (style == "accuracy")), ["accuracy"])
FACTORS = Role(_factors, ["ties", _NEGATIVE, *NOT_FINITE[1:]], (1,), is_fragile=True)
KEYS = Role(_keys, [*_ORDERED, _ONE_LIMIT, _ONE_ZERO, *NOT_FINITE])
RANKED = Role(_ranked, _ORDERED)


def folded_by(label: str, type: TensorType) -> Role:
    """Return the role of what is reduced by the op `label`."""
    if label == "multiply":
        return FACTORS
    return terms_of(type) if label == "add" and type.kind != "bool" else KEYS


def terms_of(type: TensorType) -> Role:
    if type.kind in ("float", "complex"):
        return TERMS._replace(styles=[*TERMS.styles, *[_WHOLE] * (type.element.bits > 16)])
    return TERMS._replace(styles=["accuracy", _NEGATIVE, "limits"])
