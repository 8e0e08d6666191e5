"""Families of random programs for the passes that only rewrite: functions, batches and loops."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from drawing import family
from jax import lax


def _consumer(draw, dims):
    """Return what uses a value of `dims`, and the sizes of the array that it combines it with."""
    repeats = draw.size(2, 64)
    return draw.one_of(
        returned=(lambda value, x: value, ()),
        added=(lambda value, x: value + x, dims),
        summed=(lambda value, x: (value * x).sum(-1), dims),
        twice=(lambda value, x: (value * x, (value - x).max(0)), dims),
        sliced=(lambda value, x: value[:: min(repeats, 8)] + x, ()),
        spread=(lambda value, x: value[:, None] * x, (1, min(repeats, 8), 1)),
    )


@family
def elementary(draw):
    """A costly function of an array, of a broadcast, or of all pairs."""
    dims = draw.dims(2, draw.elements(2**12, 2**19))
    exponent = draw.choice([-4, -2.5, -1.5, -0.5, 0.5, 1.5, 3, 4, 0.3, 2.2])
    function = draw.one_of(
        fixed_power=lambda x, y: (abs(x - y) + 0.5) ** float(exponent),
        power=lambda x, y: (abs(x) + 0.5) ** y,
        cbrt=lambda x, y: jnp.cbrt(x + y),
        atan2=jnp.arctan2,
        log=lambda x, y: jnp.log(abs(x - y) + 0.5),
        exp=lambda x, y: jnp.exp(-abs(x - y)),
    )
    draw.note(exponent=exponent)
    first, second = draw.choice([(dims, dims), (dims, ()), ((dims[0], 1), (1, dims[1]))])
    consume, other = _consumer(draw, dims)
    return (
        lambda x, y, z: consume(function(x, y), z),
        *(draw.floats(*shape) for shape in (first, second, other)),
    )


@family
def random_numbers(draw):
    dims = draw.dims(2, draw.elements(2**11, 2**18))
    draw.wide_floats_only()
    sample = draw.one_of(
        mask=lambda key: jax.random.bernoulli(key, np.float32(0.9), dims),
        uniform=lambda key: jax.random.uniform(key, dims, "float32"),
        normal=lambda key: jax.random.normal(key, dims, draw.own_float),
        integers=lambda key: jax.random.randint(key, dims, 0, 10, "int32"),
    )
    consume, other = _consumer(draw, dims)
    if draw.sometimes(0.25):
        consume, other = draw.one_of(
            shared=(lambda value, x: value[:, None] * x, (dims[0], draw.size(2, 16), dims[1])),
            multiplied=(lambda value, x: value @ x, (dims[1], draw.size(1, 16))),
        )

    def function(seed, x):
        return consume(sample(jax.random.wrap_key_data(seed)).astype(x.dtype), x)

    return function, draw.integers(2, dtype="uint32"), draw.floats(*other)


@family
def complex_product(draw):
    draw.wide_floats_only()
    rows, terms, columns = (draw.size(64, 400 * draw.scale**0.5) for _ in range(3))
    return jnp.matmul, draw.complexes(rows, terms), draw.complexes(terms, columns)


@family
def batched_products(draw):
    rows, terms, columns = (draw.randint(1, draw.choice([5, 9, 17])) for _ in range(3))
    batch = max(1, draw.elements(2**10, 2**20) // (terms * (rows + columns)))
    function = draw.one_of(
        plain=jnp.matmul,
        of_functions=lambda a, b: jnp.tanh(a) @ jnp.sin(b),
        summed=lambda a, b: (a @ b).sum(0),
        chained=lambda a, b: a @ b @ b.mT,
    )
    arguments = draw.floats(batch, rows, terms), draw.floats(batch, terms, columns)
    return draw.maybe_gradient(function, *arguments, chance=0.15)


@family
def batched_linalg(draw):
    draw.wide_floats_only()
    order = draw.randint(2, 9)
    batch = max(1, draw.elements(2**9, 2**17) // order**2)
    function = draw.one_of(
        cholesky=lambda a, b: jnp.linalg.cholesky(a),
        solve=jnp.linalg.solve,
        inverse=lambda a, b: jnp.linalg.inv(a),
        determinant=lambda a, b: jnp.linalg.slogdet(a),
        triangular=lambda a, b: lax.linalg.triangular_solve(a, b, left_side=True, lower=True),
    )
    matrices = draw.floats(batch, order, order, formula=lambda a: a @ a.mT / order + np.eye(order))
    return function, matrices, draw.floats(batch, order, draw.randint(1, order))


@family
def batched_updates(draw):
    length = draw.randint(2, 10)
    batch = draw.elements(2**8, 2**19) // length
    update = draw.one_of(set=lambda x, i, y: x.at[i].set(y), add=lambda x, i, y: x.at[i].add(y))
    indices = draw.integers(batch, high=length)
    numbers = draw.choice([draw.floats, draw.integers])
    if draw.sometimes():
        return jax.vmap(update), numbers(batch, length), indices, numbers(batch)

    def in_a_loop(x, i, y):
        return lax.fori_loop(0, 6, lambda n, x: update(x, (i + n) % length, y), x)

    return jax.vmap(in_a_loop), numbers(batch, length), indices, numbers(batch)


@family
def stencil_loop(draw):
    draw.wide_floats_only()
    elements, rank = draw.elements(2**11, 2**19), draw.randint(1, 3)
    dims = [max(3, round(elements ** (1 / rank) * draw.uniform(0.7, 1.3))) for _ in range(rank)]
    inner = (slice(1, -1),) * rank

    def neighbours(x):
        ends = slice(2, None), slice(None, -2)
        return sum(x[(*inner[:n], end, *inner[n + 1 :])] for n in range(rank) for end in ends)

    def rolled(x):
        return sum(jnp.roll(x, by, axis) for axis in range(rank) for by in (1, -1))

    step = draw.one_of(
        padded=lambda x: neighbours(jnp.pad(x, 1)) * (0.5 / rank),
        in_place=lambda x: x.at[inner].set(neighbours(x) * (0.5 / rank)),
        periodic=lambda x: rolled(x) * (0.5 / rank),
        reacting=lambda x: jnp.tanh(x + neighbours(jnp.pad(x, 1, "edge")) / 16),
        one_row=lambda x: x.at[0].set(x[1] / 2),
    )
    draw.note(steps=(steps := draw.randint(3, 24)))
    return lambda x: lax.fori_loop(0, steps, lambda _, x: step(x), x), draw.floats(*dims)


@family
def recurrence(draw):
    draw.wide_floats_only()
    size = draw.size(2, 160)
    times = draw.one_of(left=lambda w, h: w @ h, right=lambda w, h: h @ w)
    cell = draw.one_of(
        linear=lambda w, h, x: times(w, h) + x,
        tanh=lambda w, h, x: jnp.tanh(times(w, h) + x),
        gated=lambda w, h, x: jax.nn.sigmoid(times(w, h)) * jnp.tanh(times(w, x + h)),
        normalised=lambda w, h, x: jax.nn.softmax(times(w, h) + x),
    )

    def function(xs, w):
        return lax.scan(lambda h, x: (cell(w, h, x),) * 2, xs[0], xs)[1]

    weights = draw.floats(size, size, formula=lambda w: w / (4 * math.sqrt(size)))
    program = draw.maybe_constant(
        function, draw.floats(draw.size(2**13, 2**17) // size, size), weights
    )
    return draw.maybe_gradient(*program, chance=0.2)


@family
def small_loop(draw):
    """A loop whose step is a few small ops, of the kinds that are written out to compile it whole."""
    draw.wide_floats_only()
    rows, columns = draw.size(1, 32), draw.size(2, 64)
    k, order = draw.randint(1, min(columns, 8)), min(rows, columns, draw.randint(2, 10))

    def table(c, x):
        row = jnp.argmax(x[:, 0])
        column = jnp.argmax(c[row] + x[0])
        return c.at[row, column].add(0.25 * (c[(row + 1) % rows].max() - c[row, column]) - 0.125)

    def solve(c, x):
        a = x[:order, :order] @ x[:order, :order].T + jnp.eye(order, dtype=x.dtype)
        return c.at[:order, 0].set(jnp.linalg.solve(a, c[:order, 0] + 1))

    def noise(c, x):
        key = jax.random.key((x[0, 0] > 0).astype("uint32"))
        return c / 2 + jax.random.uniform(key, c.shape, "float32")

    step = draw.one_of(
        maps=lambda c, x: jnp.sin(c / 2 + x) * jnp.exp(-x * x),
        sums=lambda c, x: c / 2 + x - x.mean(axis, keepdims=True),
        sort=lambda c, x: c / 2 + jnp.sort(x),
        top_k=lambda c, x: c.at[:, :k].add(lax.top_k(x, k)[0]),
        argmax=lambda c, x: c + x.argmax(axis, keepdims=True),
        product=lambda c, x: jnp.tanh(c @ x.T @ x / (4 * c.size) + x),
        running_sum=lambda c, x: c / 2 + x.cumsum(axis),
        counts=lambda c, x: c.at[0, (abs(x[0]) * 4).astype("int32") % columns].add(1),
        table=table,
        solve=solve,
        noise=noise,
    )
    draw.note(k=k, order=order, axis=(axis := draw.randrange(2)))
    return (
        lambda xs: lax.scan(lambda c, x: (step(c, x), None), jnp.zeros_like(xs[0]), xs)[0],
        draw.floats(draw.size(100, 500), rows, columns),
    )
