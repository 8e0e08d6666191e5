"""The steps that generated programs are made of. To cover more, add a function here.

A step draws its settings and returns the shape that it wants and a function of ``(x, w, i)``: its
input, a vector of small whole weights and a vector of large random integers. The shapes are just
large enough for the speed passes to fire.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


class Step(NamedTuple):
    make: Callable
    rounds: str
    """``"never"``, ``"always"``, or ``"fractions"`` if it is exact on small whole numbers."""
    jumps: bool
    """Whether a rounding in its input can change the result or the gradient by a lot."""
    dtypes: str
    """Any of ``i`` (integers), ``h`` (16-bit floats), ``f`` (wider floats) and ``c`` (complex)."""


STEPS = []


def step(rounds, dtypes, jumps=False):
    return lambda make: STEPS.append(Step(make, rounds, jumps, dtypes)) or make


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def __call__(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def weights(self, *shape):
        """Return a function of `w` that gives weights: either a part of it, or a constant."""
        if self(True, False):
            return lambda w: jnp.resize(w, shape)
        constant = self.rng.integers(-1, 2, shape)
        return lambda w: constant.astype(w.dtype)

    def matrix(self):
        """Return a shape, and an axis of it that may be short, odd or long."""
        length = self(3, 7, 12, 16, 33, 64, 250)
        return self(((-(-66000 // length), length), 1), ((length, -(-66000 // length)), 0))


def indices(i, shape, length):
    """Return indices for an axis, of which some are out of range on either side."""
    return jnp.resize(i, shape) % (2 * length + 6) - length - 3


def draw_window(draw):
    size, stride = draw(2, 3, 3), draw(1, 2, 2)
    padding = draw("SAME", "VALID", [(0, 0), (1, 1), (0, 1), (0, 0)])
    return (1, size, draw(size, 2), 1), (1, stride, stride, 1), padding


def least(x):
    return -np.inf if jnp.issubdtype(x.dtype, jnp.floating) else x.dtype.type(np.iinfo(x.dtype).min)


@step("never", "ihf", jumps=True)
def max_pool(draw):
    window = draw_window(draw)
    shape = draw((2, 64, 64, 8), (8, 31, 33, 9), (1, 9, 8, 2))
    return shape, lambda x, w, i: lax.reduce_window(x, least(x), lax.max, *window)


@step("fractions", "ihf")
def sum_pool(draw):
    window = draw(draw_window(draw), ((1, 1, 20, 1), (1, 1, 1, 1), "SAME"))
    return (2, 64, 64, 8), lambda x, w, i: lax.reduce_window(x, x.dtype.type(0), lax.add, *window)


@step("fractions", "hf")
def convolution(draw):
    batch, space, inputs, outputs, groups = draw(
        (2, (32, 32), 16, 16, 16),
        (2, (32, 32), 8, 8, 2),
        (2, (64, 64), 1, 2, 1),
        (2, (24, 24), 8, 8, 1),
        (4, (2048,), 1, 1, 1),
        (1, (8, 10, 10), 4, 6, 1),
    )
    rank = len(space)
    size = draw(2, 3, 3, 4) if rank > 1 else draw(9, 40, 70)
    kernel = draw.weights(*[size] * rank, inputs // groups, outputs)
    strides, holes, gaps = ([n] * rank for n in draw((1, 1, 1), (2, 1, 1), (1, 2, 1), (1, 1, 2)))
    padding, axes = [draw((0, 0), (1, 1), (2, 0), (-1, 1))] * rank, "DHW"[-rank:]
    layout = f"N{axes}C", f"{axes}IO", f"N{axes}C"
    return (batch, *space, inputs), lambda x, w, i: lax.conv_general_dilated(
        x, kernel(w), strides, padding, holes, gaps, layout, groups
    )


@step("fractions", "f", jumps=True)
def features_first_network(draw):
    first, second = draw.weights(8, 8, 3, 3), draw.weights(8, 8, 1, 1)
    window = draw((1, 1, 2, 2), (1, 1, 3, 3), (1, 3, 3, 3), (1, 2, 1, 2))

    def network(x, w, i):
        y = jax.nn.relu(lax.conv(jnp.round(x), first(w), (1, 1), "SAME"))
        y = lax.reduce_window(y, -np.inf, lax.max, window, (1,) * 4, "SAME")
        return lax.conv(y, second(w), (1, 1), "SAME")

    return (2, 8, 16, 16), network


@step("fractions", "ihfc")
def running_sum(draw):
    (shape, axis), reverse = draw.matrix(), draw(False, True)
    return shape, lambda x, w, i: lax.cumsum(x, axis, reverse)


@step("always", "if")
def running_product(draw):
    length = draw(5, 12, 16)  # XLA itself takes a longer one in blocks
    return (2**15 // length + 1, length), lambda x, w, i: jnp.cumprod(x, 1, x.dtype)


@step("never", "ihf", jumps=True)
def running_extreme(draw):
    length, scan, reverse = draw(7, 12, 33), draw(lax.cummax, lax.cummin), draw(False, True)
    return (2**15 // length + 1, length), lambda x, w, i: scan(x, 1, reverse)


@step("always", "f")
def running_logsumexp(draw):
    return (3000, 11), lambda x, w, i: lax.cumlogsumexp(jnp.clip(x, -50, 50), 1)


@step("never", "ihf", jumps=True)
def sort(draw):
    (shape, axis), down = draw(((520, 64), 1), ((40, 830), 0)), draw(False, True)
    return shape, draw(
        lambda x, w, i: jnp.sort(x, axis, descending=down),
        lambda x, w, i: jnp.argsort(x, axis, descending=down).astype(x.dtype),
        lambda x, w, i: lax.sort((x, jnp.resize(w, shape)), axis)[1],
    )


@step("never", "ihf", jumps=True)
def top_k(draw):
    k, part = draw(1, 5, 40), draw(0, 1)
    return draw((16, 1100), (90, 200)), lambda x, w, i: lax.top_k(x, k)[part].astype(x.dtype)


@step("never", "ihf", jumps=True)
def place_of_extreme(draw):
    shape, axis, find = draw((2600, 39), (400, 256)), draw(0, 1), draw(jnp.argmax, jnp.argmin)
    return shape, lambda x, w, i: find(x, axis).astype(x.dtype)


@step("never", "ihf", jumps=True)
def extreme(draw):
    (shape, axis), find = draw.matrix(), draw(jnp.max, jnp.min)
    return shape, lambda x, w, i: find(x, axis)


@step("never", "hf")
def has_own_maximum(draw):
    """All ones, unless two consumers of `x` see different bits."""
    axis = draw(0, -1)
    return (
        None,
        lambda x, w, i: (
            ((x == x.max(axis, keepdims=True)) | jnp.isnan(x)).any(axis).astype(x.dtype)
        ),
    )


@step("fractions", "ihfc")
def total(draw):
    shape, axis = draw.matrix()
    return shape, lambda x, w, i: x.sum(axis, x.dtype)


@step("always", "hf")
def distances(draw):
    return (160, draw(3, 8, 20)), lambda x, w, i: jnp.square(x[:, None] - x[::-1]).sum(-1)


@step("never", "ihfc")
def gather(draw):
    mode = draw("clip", "fill")
    options = {"mode": mode, "fill_value": 2} if mode == "fill" else {"mode": mode}
    return (300, 24), draw(
        lambda x, w, i: x.at[indices(i, 400, 300)].get(**options),
        lambda x, w, i: x.at[indices(i, 90, 300), indices(i[::-1], 90, 24)].get(**options),
        lambda x, w, i: jnp.take_along_axis(x, indices(i, (300, 5), 24), 1, **options),
        lambda x, w, i: x.at[:, jax.ds(i[0] % 12 + 12, 8)].get(**options),
        lambda x, w, i: lax.dynamic_slice(x, indices(i, 2, 200), (250, 9)),
    )


@step("fractions", "ihf", jumps=True)
def scatter(draw):
    mode, name = draw("clip", "drop"), draw("add", "add", "set", "max", "min")

    def update(x, key, new):
        return getattr(x.at[key], name)(new, mode=mode)

    def windows(x, w, i):
        numbers = lax.ScatterDimensionNumbers((1, 2), (), (0, 1))
        new = jnp.resize(w, (30, 3, 4))
        return lax.scatter_add(x, indices(i, (30, 2), 5), new, numbers, mode=mode)

    def one_in_each_row(x, w, i):
        return jax.vmap(update)(x, indices(i, 64, 8), w[:64])

    return (64, 8), draw(
        lambda x, w, i: update(x, indices(i, 40, 64), x[:40] + 1),
        lambda x, w, i: update(x, (slice(None), jax.ds(i[0] % 8, 3)), x[:, :3] + 1),
        lambda x, w, i: lax.dynamic_update_slice(x, x[:60, :5], indices(i, 2, 4)),
        windows,
        one_in_each_row,
    )


@step("never", "f", jumps=True)
def bins(draw):
    width, table = draw(41, 49, 55, 61, 107), draw.rng.integers(3, 120, 64)
    return (80, 64), draw(
        lambda x, w, i: jnp.floor(x * width / width),
        lambda x, w, i: jnp.floor(x * table.astype(x.dtype) / table.astype(x.dtype)),
        lambda x, w, i: jnp.floor(x * 41 * 55 / 41 / 55),
        lambda x, w, i: jnp.floor(x * width / jnp.sqrt(w[:64] * 0 + width**2)),
        lambda x, w, i: jnp.ceil(x * 210 / jnp.arange(1, 65, dtype=x.dtype)),
        lambda x, w, i: jnp.floor(jax.jit(jnp.divide)(x * width, x.dtype.type(width))),
    )


@step("always", "hfc")
def quotients(draw):
    c = draw(3, 41, 0.375, 1024)
    return (80, 64), draw(
        lambda x, w, i: x / c / (abs(x[::-1]) + 1),
        lambda x, w, i: x / (c / (abs(x[0]) + 1)),
        lambda x, w, i: x / 2 + x[::-1] / 2,
        lambda x, w, i: (x + c) * c - c,
    )


@step("always", "f")
def means_of_bins(draw):
    """A sparse constant with two consumers."""
    width = draw(2.5, 3, 2.75, 7)

    def means(x, w, i):
        number = jnp.floor(jnp.arange(512, dtype=x.dtype) / width)
        is_member = (number[:, None] == jnp.arange(int(511 / width))).astype(x.dtype)
        return x @ is_member / is_member.sum(0)

    return (128, 512), means


@step("always", "hf")
def resize(draw):
    method, length = draw("linear", "cubic"), draw(128, 512)
    return (256, 128), lambda x, w, i: jax.image.resize(x, (length, 128), method)


@step("fractions", "fc")
def dense_layer(draw):
    rows, inputs, outputs = draw((16, 64, 256), (40, 24, 30), (256, 256, 256))
    weights = draw.weights(inputs, outputs)
    return (rows, inputs), lambda x, w, i: x @ weights(w)


@step("fractions", "f")
def shared_weights(draw):
    weights = draw.weights(16, 12)
    return (6, 9, 16), lambda x, w, i: x @ jnp.broadcast_to(weights(w), (6, 16, 12))


@step("fractions", "f")
def trained_layer(draw):
    kernel = draw.rng.integers(-1, 2, (128, 128, 3, 3))
    return draw(
        ((1, 128, 4, 4), lambda x, w, i: lax.conv(x, kernel.astype(x.dtype), (1, 1), "SAME")),
        ((16, 576), lambda x, w, i: x @ kernel.reshape(576, 256).astype(x.dtype)),
    )


@step("fractions", "ihfc")
def small_products(draw):
    order = draw(3, 4, 6)
    weights = draw.weights(64, order, order)
    return (64, order, order), lambda x, w, i: x @ weights(w)


@step("always", "f")
def small_systems(draw):
    order = draw(2, 3, 5)
    solve = draw(
        lambda a: jnp.linalg.solve(a[:, ::-1], a[..., :1] + 1),
        lambda a: jnp.linalg.cholesky(a @ a.mT),
        lambda a: jnp.linalg.det(a[:, ::-1]),
        lambda a: jnp.linalg.qr(a)[1],
    )
    return (40, order, order), lambda x, w, i: solve(
        jnp.sin(jnp.nan_to_num(x)) + 8 * jnp.eye(order, dtype=x.dtype)
    )


@step("fractions", "if")
def stencil_loop(draw):
    count = draw(4, 5)

    def spread(_, x):
        return jnp.pad(x[2:] - x[:-2], ((1, 1), (0, 0)))

    return (66, 64), lambda x, w, i: lax.fori_loop(0, count, spread, x)


@step("always", "f")
def recurrence(draw):
    weights = draw.weights(16, 16)

    def run(x, w, i):
        matrix = weights(w) / 17
        return lax.scan(lambda h, row: (jnp.sin(h @ matrix + row),) * 2, w[:16], x)[1]

    return (30, 16), run


@step("always", "hf")
def softmax(draw):
    (shape, axis), function = draw.matrix(), draw(jax.nn.softmax, jax.nn.log_softmax)
    return shape, lambda x, w, i: function(x, axis)


@step("always", "hf")
def normalize(draw):
    def standardize(x, w, i):
        return (x - x.mean(1, keepdims=True)) / jnp.sqrt(x.var(1, keepdims=True) + 0.125)

    return draw((128, 96), (300, 40), (2048, 256)), standardize


@step("always", "hf")
def elementary(draw):
    exponent = draw(-1.5, -0.5, 1.5, 3.0, 0.375, -2.0)
    return (130, 128), draw(
        lambda x, w, i: (abs(x) + 0.125) ** exponent,
        lambda x, w, i: (abs(x) + 0.125) ** jnp.resize(w / 2, x.shape),
        lambda x, w, i: jnp.cbrt(abs(x) + 0.125),
        lambda x, w, i: jnp.arctan2(abs(x) + 0.125, x[::-1]),
    )


@step("never", "ihf")
def dropout(draw):
    def drop(x, w, i):
        return jnp.where(jax.random.bits(jax.random.key(i[0]), x.shape, "uint32") % 3, x, 0)

    return (70, 70), drop


def fit(x, shape):
    """Cut or repeat `x` to `shape`, which is None for any shape with an axis."""
    if shape is None:
        return jnp.atleast_1d(x)
    return x.reshape(shape) if x.size == math.prod(shape) else jnp.resize(x, shape)
