"""The classes of a window that slides over an array, as pools and convolutions have."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from xlacore.conformance._forms._form import Form
from xlacore.ir import dilated


class Window(NamedTuple):
    sizes: list[int]
    strides: list[int]
    dilations: list[int]
    holes: list[int]
    """The dilation of the array."""
    padding: list[tuple[int, int]]


def _steps(f: Form, name: str, rank: int, **further: list[int] | None) -> list[int]:
    unequal = f.g.shuffled([1, f.rng.choice([2, 3]), 2][:rank]) if 1 < rank < 4 else None
    options = {"1": [1] * rank, "2": [2] * rank, "3": [3] * rank, "unequal": unequal}
    return f.among(name, options | further, True, rare=["3", "past_the_window"])


def _paddings(extent: int, axis: int) -> dict[str, tuple[int, int]]:
    return {
        "none": (0, 0),
        "same": ((extent - 1) // 2, extent // 2),
        "1": (1, 1),
        "low": (max(extent - 1, 1), 0),
        "high": (0, max(extent - 1, 1)),
        "unequal": ((2, 1), (0, 2), (1, 0))[axis % 3],
        "past the window": (extent, extent + 1),
        "negative": ((-1, 1), (0, -1), (-2, -1))[(axis + extent) % 3],
    }


def window_over(f: Form, space: Sequence[int], max_taps: int, may_dilate: bool = True) -> Window:
    rank, ones = len(space), [1] * len(space)
    max_taps = 11 if f.is_large else max_taps
    sizes = {str(n): [n] * rank for n in (3, 1, 2, 5)}
    sizes["unequal"] = f.g.shuffled([f.rng.choice([3, 4]), f.rng.choice([1, 2]), 2][:rank])
    sizes["large"] = [*[2] * (rank - 1), f.rng.choice([7, 8, 11, 17])][:: f.rng.choice([1, -1])]
    sizes["whole"] = [max(n, 1) for n in space]
    fitting = {key: own for key, own in sizes.items() if len(own) == rank}
    window = f.among("window", {k: own for k, own in fitting.items() if math.prod(own) <= max_taps})
    strides = _steps(f, "strides", rank, window=window[:], past_the_window=[n + 1 for n in window])
    dilations = _steps(f, "window dilation", rank) if may_dilate else ones
    may_grow = may_dilate and math.prod(space) * 3**rank <= 2 * f.max_elements
    holes = _steps(f, "base dilation", rank) if may_grow else ones
    lengths, extents = list(map(dilated, space, holes)), list(map(dilated, window, dilations))
    too_small = [
        name
        for axis, (size, extent) in enumerate(zip(lengths, extents, strict=True))
        for name, pair in _paddings(extent, axis).items()
        if size + sum(pair) < extent
    ]
    padding = f.attribute("padding", *_paddings(1, 0), rare=["past the window", *too_small])
    edges = []
    for axis, size in enumerate(lengths):
        while True:  # a window that does not fit shrinks
            extent = dilated(window[axis], dilations[axis])
            low, high = _paddings(extent, axis)[padding]
            low, high = (
                (max(low, 0), max(high, 0))
                if size < 1 - min(low, 0) - min(high, 0)
                else (low, high)
            )
            if low + size + high >= extent or window[axis] == 1:
                break
            window[axis] -= 1
        edges.append((low, high))
    return Window(window, strides, dilations, holes, edges)
