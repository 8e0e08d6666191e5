"""Cases of a few forms that have one thing in common, such as a long axis."""

import functools
import itertools
from collections.abc import Iterable

import numpy as np

from xlacore._support import UnsupportedError
from xlacore.conformance._cases._case import Case
from xlacore.conformance._cases._forms_check import MAX_JOINED, FormsCheck
from xlacore.conformance._forms import ELEMENTWISE, STYLES, Covering, Form, Scope, shortcuts, takes
from xlacore.conformance._oracles import op_names
from xlacore.conformance._programs import Generator, dtypes
from xlacore.ir import TensorType
from xlacore.passes import FUSED_OP_NAMES, Capabilities

MAX_ATTEMPTS = 500

CASES: list[Case] = []


def _add(variant: str, labels: str, names: str, *texts: str, optional: str = "") -> None:
    """Add cases. `texts` limit choices, as in ``rank=2|3, axis=last``, and the later ones win.

    Classes that ``&`` joins take turns. `texts` also give the `count` of forms, the `shapes` of the
    first operand, the `values`, one `long` size, and for a case of size the most `elements`.
    """
    limits = dict(item.split("=") for text in texts for item in text.split(", "))
    if not (is_extended := "elements" in limits):
        limits |= {"operands": "argument", "fill": "argument", "starts": "argument"}
    for name in sorted(op_names(labels)):
        for own in (own for own in f"{names} {optional}".split() if takes(name, dtypes(own)[0])):
            make = functools.partial(_check, name, own, variant, limits)
            flags = {"is_optional": own not in names.split(), "is_extended": is_extended}
            CASES.append(Case(name, own, variant, make, make_for=make, **flags))


def _check(
    name: str, dtype: str, variant: str, limits: dict[str, str], device: Capabilities | None = None
) -> FormsCheck:
    forms, covering = list[Form](), None if device else Covering()
    shapes = [_numbers(own.split("x")) or None for own in limits.get("shapes", "").split("|")]
    count, long, most = _numbers(map(limits.get, ("count", "long", "elements"), ("3", "0", "256")))
    turns = itertools.cycle(itertools.product(*(own.split("&") for own in limits.values())))
    for index in range(MAX_ATTEMPTS if not device or device.has_op(name) else 0):
        turn = dict(zip(limits, next(turns), strict=True))
        g = Generator(f"{name} {dtype} {variant} {index}", device)
        scope = Scope(turn, shapes[index % len(shapes)], long, most, (0.8, 0.3)[index % 2])
        form = Form(g, name, dtypes(dtype)[0], scope, covering)
        is_modest = form.op.results[0].type.size <= max(2 * form.max_elements, 2**12)
        is_modest &= all(x.type.size <= max(4 * form.max_elements, 2**17) for x in form.op.operands)
        forms += [form] * (is_modest and all(map(g.device.runs, form.operations)))
        if len(forms) == count:
            break
    if not forms:
        raise UnsupportedError(f"no {name} that was drawn fits the backend")
    values = limits.get("values", "ordinary").split("|")
    styles = [s for s in STYLES if {s, s.partition(": ")[0]} & set(values)]
    return FormsCheck.of(forms, styles, joins=name in ELEMENTWISE and count > MAX_JOINED)


def _numbers(texts: Iterable[str]) -> tuple[int, ...]:
    return tuple(int(text) for text in texts if text)


_COPYING = "broadcast_in_dim concatenate pad reshape reverse slice transpose"
_MOVING = f"{_COPYING} bitcast_convert get_dimension_size iota"
_SLICING, _SORTING = "dynamic_slice dynamic_update_slice", "sort chlo.top_k"
_INDEXING, _POOLS = f"{_SLICING} gather scatter", "reduce_window select_and_scatter"
_SUMS, _FUSED = f"convolution dot_general map reduce {_POOLS}", " ".join(FUSED_OP_NAMES)
_BINARY = "add and atan2 compare divide maximum minimum multiply or power remainder subtract xor"
_BINARY += " shift_left shift_right_arithmetic shift_right_logical"
_USUAL, _BOTH = "pred s8 s32 s64 u8 u32 bf16 f16 f32 f64 c64 c128", "s32 f32"
_MOVED, _RARE = f"{_USUAL} s4 u2 u64 f8e4m3fn", "s16 u4 u16 f8e5m2"

_add("ordinary", _MOVING, _MOVED, "values=ordinary|limits", optional=_RARE)
_add("ordinary", f"{_SLICING} gather {_SORTING}", _MOVED, optional=_RARE)
_add("ordinary", f"{_SUMS} scatter {_FUSED}", _USUAL, optional=f"{_RARE} s4 u64 f8e4m3fn")
_add("empty", f"{_MOVING} {_SLICING} {_SORTING} {_SUMS}", _BOTH, "shapes=2x0x3|0x3x2|3x2x0")
_add("size_one", f"{_MOVING} {_INDEXING} {_SORTING} {_SUMS}", _BOTH, "shapes=2x1x3|1x3x2|3x4x1")
_add("high_rank", "dot_general reduce transpose", _BOTH, "shapes=3x1x2x2x2x2x3")
_add("large", "reduce", "f32", "shapes=64x66, values=not_finite, count=8")
_add("long_axis", f"dot_general reduce reduce_window {_SORTING}", _BOTH, "shapes=2x75")
_add("narrow_index", _INDEXING, _BOTH, "index dtype=s8|u8|s4|u4, shapes=300x2, count=4")
_add("negative_padding", f"convolution pad {_POOLS}", _BOTH, "padding=negative, shapes=5x4x6")
_add("not_finite", "reduce reduce_window scatter", "f32", "values=not_finite, count=6")
_add("out_of_range", _INDEXING, _BOTH, "values=out_of_range, count=6")
_add("ties", _SORTING, _BOTH, "other arrays=iota, shapes=70x2|2x70, values=ties")
_OVERLAPS = "indexed axes=window, combiner=add, promise=none, axes of indices=1, indices=past 2^n"
_OVERLAPS += ", shapes=8|5x6, values=out_of_range, elements=999, index dtype=s32"
_add("partial_windows", "scatter", _BOTH, _OVERLAPS)

_SOLVED = "bf16 f16 f32 f64 c64 c128"
_add("empty", "cholesky", _SOLVED, "shapes=2x0, count=1")
_add("lower", "cholesky", _SOLVED, "shapes=2x4, lower=True, count=1")
_add("upper", "cholesky", "f32 f64 c64 c128", "shapes=2x4, lower=False, count=1")
for _mode in ("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"):
    _add(_mode.lower(), "triangular_solve", _SOLVED, f"shapes=2x3, size=few, transpose={_mode}")
for _kind in ("FFT", "IFFT", "RFFT", "IRFFT"):
    for _lengths in ("8", "1", "3x5", "2x3x4"):
        _text = f"kind={_kind}, shapes=2x{_lengths}, axes={_lengths.count('x') + 1}, count=1"
        _add(f"{_kind.lower()}_{_lengths}", "fft", "c64 c128", _text)

# Sizes at which a device's tiles, grids and indices end.
_TILES = "size=past 2^n|large 2^n|past large 2^n"
_EDGES = f"{_TILES}, rank=2|3, elements=131072, count=8"
_LONG = "long=66001, rank=1|2|3, elements=0, index dtype=s32, count=5"
_MILLIONS = "shapes=1091x1027|1049603, elements=0, index dtype=s32, count=2"
_RANKS = "shapes=3x2x4x5x3|2x3x2x4x3x2|2x3x2x2x3x2x2x3x2, elements=0, count=6"
_SCALES = {"edges": _EDGES, "high_ranks": _RANKS, "long_axes": _LONG, "millions": _MILLIONS}
for _variant, _text in _SCALES.items():
    _add(_variant, f"{_COPYING} {_INDEXING}", "f32", _text)
    _add(_variant, "iota", _BOTH, _text)
_add("edges_of_widths", f"{_COPYING} {_INDEXING}", "pred s8 bf16 s32 f64", _EDGES, "count=2")

# A compiler has a rule for each of these constants.
for _names, _type in (("f32 f16", TensorType(np.dtype("f4"))), ("s32", TensorType(np.dtype("i4")))):
    _each = [f"constant {number}" for number in shortcuts(_type)]
    _text = f"count={len(_each)}, shapes=67, elements=0, values=ordinary|limits"
    _add("by_constants", _BINARY, _names, _text, f"x=argument, y={'&'.join(_each)}")
    _add("of_constants", _BINARY, _names[:3], _text, f"y=argument, x={'&'.join(_each)}")

_VECTORS = "elements=0, shapes=4097|259x255"
_COMMON = "add compare exponential maximum multiply select"
_IN_MILLIONS = f"{_COMMON} abs and clamp divide log logistic minimum power sqrt subtract tanh xor"
_add("edges", _IN_MILLIONS, _BOTH, f"{_VECTORS}|1049603")
_add("edges", " ".join(ELEMENTWISE.keys() - op_names(_IN_MILLIONS)), _BOTH, _VECTORS, "count=2")
_add("edges", _COMMON, "pred s8 s64 bf16 f16 f64 c64", "elements=0, shapes=129x1027, count=2")
_EVERY_EDGE = "|".join(str(2**power + step) for power in range(4, 17) for step in (-1, 0, 1))
for _label, _name in (("add", "f32"), ("multiply", "s32")):
    _add("every_edge", _label, _name, f"elements=0, shapes={_EVERY_EDGE}, count=39")
    _add("millions", _label, _name, "elements=0, shapes=2049x2051|66001x3, count=2")
_OVER_22_BITS = "elements=0, shapes=4195331, count=1, operands=argument"
_add("millions", "exponential negate select", "f32", _OVER_22_BITS)
_CONVERSIONS = {"bf16": "f32", "s32": "f32 s8", "pred": "f32", "f32": "bf16 s32 pred"}
for _target, _names in _CONVERSIONS.items():
    _add(f"edges_to_{_target}", "convert", _names, f"{_VECTORS}|1049603, target={_target}")
for _target in ("s32", "bf16"):
    _add(f"millions_to_{_target}", "convert", "f32", _OVER_22_BITS, f"target={_target}")

for _variant, _text in (("edges", _EDGES), ("many_lines", _LONG), ("millions", _MILLIONS)):
    _names = "f32 s32 pred" + " bf16 f64 s8 s64" * (_variant == "edges")
    _add(_variant, "reduce", _names, _text, "reducer=maximum&add&minimum")
    _add(f"{_variant}_of_argmax", "reduce", "f32", _text, "reducer=argmax, values=ordinary|ties")
    _text = _text.replace("1091x1027|1049603", "132099|3x66001") + ", values=ordinary|ties"
    _add(_variant, "sort", _BOTH, _text)
    _add(_variant, "chlo.top_k", "f32", _text)
_add("many_axes", "reduce", _BOTH, _EDGES, "axes=alternate|leading|trailing, rank=3|4|6")
_LONG_ROWS = "long=4099, long axis=reduced, reducer=maximum&add&minimum, values=not_finite, count=3"
_add("not_finite_in_long_rows", "reduce", "f32 bf16 f64", _LONG, _LONG_ROWS, "operands=argument")
_EXTREMES = "reducer=maximum&argmax&minimum, long axis=reduced|along, values=ordinary|ties|limits"
_add("extremes_of_long_rows", "reduce", "f32 bf16 f16 s32", _LONG, _EXTREMES, "count=3")
_add("long_columns", "reduce", _BOTH, _LONG, _LONG_ROWS, "long=66001, rank=2, axes=first")
_add("not_finite_in_long_rows", "sort", "f32", _LONG, "order=TOTALORDER, values=limits, count=2")
_DUPLICATES = "combiner=add&maximum, promise=none|sorted, values=ordinary|ties, long axis=indices"
_add("duplicates", "scatter", "f32 s32 f64 s8", _LONG, _DUPLICATES, "long=4099, axes of indices=1")
_INTO_ZEROS = "x=constant 0, combiner=add, arrays=1, values=ordinary|ties, elements=4096, count=4"
_add("into_zeros", "scatter", "f32 bf16 f16 s32", _INTO_ZEROS)

_IMAGES = f"{_EDGES}, {_TILES}|2^n, rank=4, batch=1|few, before=1|few, count=4"
_POOL = "reducer=maximum&add&minimum, window=2|3, base dilation=1, window dilation=1"
_add("edges", "reduce_window", "f32 s32 bf16", _IMAGES, "reducer=maximum&add&minimum, count=6")
_add("edges", "select_and_scatter", _BOTH, _IMAGES)
_add("millions", "reduce_window", "f32", _MILLIONS, _POOL)
_POOL += ", padding=none&same, arrays=1, operands=argument, values=not_finite, elements=4096"
_add("not_finite_in_pools", "reduce_window", "f32 bf16 f16 f64", _POOL, "count=6")
_add("long_axes", "reduce_window xlacore.softmax xlacore.layer_norm xlacore.rms_norm", "f32", _LONG)

_MATRICES = "contracted axes=1, column axes=1, count=6"
_add("edges", "dot_general", "f32 s32 bf16 f16 f64 c64", _EDGES, _MATRICES, "elements=65536")
_add("edges_transposed", "dot_general", _BOTH, _EDGES, _MATRICES, "left layout=transposed|shuffled")
_add("narrow", "dot_general", "f32 s32 bf16", _LONG, "long=4097")
_add("millions", "dot_general", "f32", _LONG, _MATRICES)
for _variant, _text in {
    "edges": "groups=none, base dilation=1",
    "edges_in_groups": "groups=depthwise|some|of the batch",
    "edges_dilated": "window dilation=1|2|unequal, base dilation=2|unequal",
    "other_ranks": "rank=3|5",
}.items():
    _names = "f32" + " s32 bf16" * (_variant == "edges")
    _add(_variant, "convolution", _names, _IMAGES, _text, "layout=features last")
    _add(
        f"{_variant}_features_first", "convolution", "f32", _IMAGES, _text, "layout=features first"
    )
# Libraries have a kernel for each of the layers that networks are made of, so each gets a form.
_LAYERS = "rank=4, batch=1|few, base dilation=1, window dilation=1, elements=16384, size=odd|2^n"
_FILTERS = "groups=none&depthwise, strides=1&2, padding=none&1&same, window=3&1&5, count=36"
_FILTERS += ", features=2^n|past 2^n, reversed axes=0, layout=features last|features first"
_add("layers", "convolution", "f32 f16", _LAYERS, _FILTERS, "operands=argument|constant")
_POOLED = "reducer=maximum&add, x=argument&pad, strides=1&2, padding=none&1&high, window=2|3"
_POOLED += ", window axes=2, window place=last|before the last, arrays=1, start=constant, count=24"
_add("layers", "reduce_window", "f32 f16", _LAYERS, _POOLED)
_add("millions", "convolution", "f32", _LONG, "rank=3|4, groups=none")
_add("edges", "cholesky triangular_solve", "f32 f64", "shapes=1x33|2x130|257x3, elements=65536")
_add(
    "edges", "fft", "c64 c128", "shapes=3x1024|1000|4099|131072|2x48x65|1025x8, elements=0, count=6"
)
