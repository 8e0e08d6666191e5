"""Families of random programs over whole arrays: the layers of networks, and their like."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from drawing import family
from jax import lax


def _activation(draw):
    return draw.one_of(linear=lambda x: x, relu=jax.nn.relu, tanh=jnp.tanh, silu=jax.nn.silu)


def _padding(draw, windows):
    return draw.choice(
        [
            [(0, 0)] * len(windows),
            [((size - 1) // 2, size // 2) for size in windows],
            [((size - 1) // 2, size // 2) for size in windows],
            [(draw.randint(0, size - 1), draw.randint(0, size - 1)) for size in windows],
        ]
    )


def _convolution(draw, groups, inputs, outputs, is_transposed=False):
    """`inputs` and `outputs` are the features of one group."""
    rank = draw.choice([1, 2, 2, 2, 2, 3])
    longest = {1: 129, 2: 7, 3: 3}[rank]
    taps = [draw.size(1, longest) for _ in range(rank)]
    taps = [draw.choice([3, taps[0]])] * rank if draw.sometimes(0.7) else taps
    steps = [draw.choice([1, 1, 1, 2, 2, 3, 4])] * rank
    dilation = [draw.choice([1, 1, 1, 1, 2, 3])] * rank
    if rank == 1 and taps[0] <= 5 and draw.sometimes():  # as in WaveNet
        dilation = [draw.size(16, 2048)]
    windows = [(size - 1) * gap + 1 for size, gap in zip(taps, dilation, strict=True)]
    # Plain XLA is slow at groups, so they count twice.
    work = groups * max(inputs, 4) * max(outputs, 4) * math.prod(taps) * min(groups, 2)
    pixels = min(draw.elements(2**20, 2**27) // work, 2**21 * draw.scale // (groups * inputs))
    pixels = min(pixels, 2**21 * draw.scale // (groups * outputs))
    pixels //= math.prod(steps) if is_transposed else 1
    batch = draw.size(1, min(16, pixels // 16))
    side = max(1, pixels // batch) ** (1 / rank)
    space = [max(window, round(side * draw.uniform(0.7, 1.3))) for window in windows]

    names = "DHW"[3 - rank :]
    layouts = draw.choice(
        [
            (f"N{names}C", f"{names}IO", f"N{names}C"),
            (f"N{names}C", f"{names}IO", f"N{names}C"),
            (f"NC{names}", f"OI{names}", f"NC{names}"),
            tuple("".join(draw.shuffled(axes + names)) for axes in ("NC", "IO", "NC")),
        ]
    )
    options = {
        "window_strides": [1] * rank if is_transposed else steps,
        "padding": _padding(draw, windows),
        "lhs_dilation": steps if is_transposed else None,
        "rhs_dilation": dilation,
        "dimension_numbers": layouts,
        "feature_group_count": groups,
    }
    draw.note(**options)
    image = {"N": batch, "C": groups * inputs, **dict(zip(names, space, strict=True))}
    filters = {"I": inputs, "O": groups * outputs, **dict(zip(names, taps, strict=True))}
    bias_dims = [groups * outputs if axis == "C" else 1 for axis in layouts[2]]
    has_bias, activation = draw.sometimes(), _activation(draw)

    def layer(x, bias, w):
        y = lax.conv_general_dilated(x, w, **options)
        return activation(y + bias.reshape(bias_dims) if has_bias else y)

    spread = math.sqrt(inputs * math.prod(taps))
    program = (
        layer,
        draw.floats(*map(image.get, layouts[0])),
        draw.floats(groups * outputs),
        draw.floats(*map(filters.get, layouts[1]), formula=lambda w: w / spread),
    )
    return draw.maybe_gradient(*draw.maybe_constant(*program))


@family
def dense_convolution(draw):
    return _convolution(draw, 1, draw.size(1, 256), draw.size(1, 256))


@family
def grouped_convolution(draw):
    return _convolution(draw, draw.size(2, 32), draw.size(1, 32), draw.size(1, 32))


@family
def depthwise_convolution(draw):
    return _convolution(draw, draw.size(2, 256), 1, draw.choice([1, 1, 1, 2, 3]))


@family
def transposed_convolution(draw):
    groups = draw.choice([1, 1, 1, 2, 4])
    return _convolution(draw, groups, draw.size(1, 64), draw.size(1, 64), is_transposed=True)


@family
def pool(draw):
    rank = draw.choice([1, 2, 2, 2, 3])
    windows = [draw.size(2, {1: 64, 2: 7, 3: 3}[rank])] * rank
    steps = [draw.choice([1, 2, 2, windows[0], draw.randint(1, 8)])] * rank
    overlap = max(1, math.prod(windows) // math.prod(steps))
    features, batch = draw.size(1, 256), draw.size(1, 8)
    side = (draw.elements(2**14, 2**21) / (features * batch * overlap)) ** (1 / rank)
    space = [max(size, round(side * draw.uniform(0.7, 1.3))) for size in windows]
    axes = list(zip(space, windows, steps, _padding(draw, windows), strict=True))
    axes.insert(draw.choice([0, rank, rank]), (features, 1, 1, (0, 0)))
    dims, *window = zip((batch, 1, 1, (0, 0)), *axes, strict=True)
    draw.note(window=window)
    function = draw.one_of(
        max=lambda x: lax.reduce_window(x, -np.inf, lax.max, *window),
        max_of_relu=lambda x: lax.reduce_window(jax.nn.relu(x), -np.inf, lax.max, *window),
        min=lambda x: lax.reduce_window(x, np.inf, lax.min, *window),
        mean=lambda x: lax.reduce_window(x, 0.0, lax.add, *window) / math.prod(windows),
    )
    return draw.maybe_gradient(function, draw.floats(*dims))


def _array_and_axes(draw, most_axes=1):
    dims = draw.dims(draw.randint(1, 4), draw.elements())
    axes = draw.sample(range(len(dims)), draw.randint(1, min(most_axes, len(dims))))
    axes = (len(dims) - 1,) if draw.sometimes(0.4) else tuple(sorted(axes))
    draw.note(axes=axes)
    return dims, axes


@family
def softmax(draw):
    dims, (axis,) = _array_and_axes(draw)
    function = draw.one_of(
        softmax=lambda x: jax.nn.softmax(x, axis),
        masked=lambda x: jax.nn.softmax(jnp.where(x > -1, x * 0.25, -1e4), axis),
        log_softmax=lambda x: jax.nn.log_softmax(x, axis),
        logsumexp=lambda x: jax.nn.logsumexp(x, axis),
    )
    return draw.maybe_gradient(function, draw.floats(*dims))


@family
def norm(draw):
    dims, axes = _array_and_axes(draw, 3)
    mean = functools.partial(jnp.mean, axis=axes, keepdims=True)
    normalise = draw.one_of(
        layer=lambda x: (x - mean(x)) * lax.rsqrt(x.var(axes, keepdims=True) + 0.01),
        one_pass=lambda x: (x - mean(x)) * lax.rsqrt(abs(mean(x * x) - mean(x) ** 2) + 0.01),
        rms=lambda x: x * lax.rsqrt(mean(x * x) + 0.01),
        unit=lambda x: x / jnp.sqrt(mean(x * x) + 0.01),
    )
    activation = _activation(draw)
    return draw.maybe_gradient(
        lambda x, scale, offset: activation(normalise(x) * scale + offset),
        draw.floats(*dims),
        draw.floats(dims[-1]),
        draw.floats(dims[-1]),
    )


@family
def reduction(draw):
    dims, axes = _array_and_axes(draw, 3)
    terms = draw.one_of(
        plain=lambda x, y: x,
        products=lambda x, y: x * y,
        squares=lambda x, y: (x - y) ** 2,
        costly=lambda x, y: jnp.exp(-x * x) * jnp.tanh(y),
    )
    reduce = draw.one_of(sum=jnp.sum, mean=jnp.mean, max=jnp.max, min=jnp.min, var=jnp.var)
    others = [size if draw.sometimes(0.7) else 1 for size in dims]
    firsts = [
        size if draw.sometimes(0.85) or n == 1 else 1 for size, n in zip(dims, others, strict=True)
    ]
    return lambda x, y: reduce(terms(x, y), axes), draw.floats(*firsts), draw.floats(*others)


@family
def all_pairs(draw):
    features = draw.size(1, 64)
    rows, columns = draw.dims(2, draw.elements(2**15, 2**22) // features)

    def squares(x, y):
        return ((x[:, None] - y) ** 2).sum(-1)

    def forces(x, y):
        return ((x[:, None] - y) * (squares(x, y)[..., None] + 0.5) ** -1.5).sum(1)

    function = draw.one_of(
        distances=lambda x, y: jnp.sqrt(squares(x, y)),
        density=lambda x, y: jnp.exp(-squares(x, y) / features).mean(1),
        forces=forces,
        closest=lambda x, y: jnp.abs(x[:, None] - y).sum(-1).min(0),
    )
    return function, draw.floats(rows, features), draw.floats(columns, features)


@family
def nested_sums(draw):
    inner = [draw.randint(2, 9) for _ in range(draw.randint(2, 4))]
    dims = [max(1, draw.elements() // math.prod(inner)), *inner]
    dims = draw.shuffled(dims) if draw.sometimes(0.3) else dims
    between = draw.one_of(tanh=jnp.tanh, square=lambda x: x * x / 8, sine=jnp.sin)
    axes = [draw.choice([-1, -1, draw.randrange(len(dims) - n)]) for n in range(len(inner))]
    draw.note(axes=axes)

    def function(x):
        for axis in axes:
            x = between(x).sum(axis)
        return x

    return function, draw.floats(*dims)


@family
def arg_reduction(draw):
    find = draw.one_of(argmax=jnp.argmax, argmin=jnp.argmin)
    if draw.sometimes(0.3):
        rows, columns = draw.dims(2, draw.elements())
        draw.note(nearest_along=(axis := draw.randrange(2)))
        draw.wide_floats_only()
        return lambda x, y: find(abs(x[:, None] - y), axis), draw.floats(rows), draw.floats(columns)
    dims, (axis,) = _array_and_axes(draw)
    return lambda x: find(x, axis), draw.keys(*dims)


@family
def attention(draw):
    keys, features = draw.size(4, 1024), draw.choice([8, 16, 32, 40, 64, 64, 80, 128])
    queries = draw.choice([1, keys, keys, draw.size(1, 512)])
    count = max(1, draw.elements(2**18, 2**25) // (max(queries, 8) * keys * features))
    heads = draw.size(1, min(count, 16))
    shared, batch = draw.choice([1, 1, 2, 4]), max(1, count // heads // 2)
    is_causal = draw.sometimes(0.4)
    draw.note(is_causal=is_causal)

    def by_hand(q, k, v):
        k, v = (jnp.repeat(x, shared, 2) for x in (k, v))
        scores = jnp.einsum("bqhf,bkhf->bhqk", q, k) / math.sqrt(features)
        scores = (
            jnp.where(jnp.tri(queries, keys, dtype=bool), scores, -1e4) if is_causal else scores
        )
        return jnp.einsum("bhqk,bkhf->bqhf", jax.nn.softmax(scores), v)

    of_jax = functools.partial(jax.nn.dot_product_attention, is_causal=is_causal)
    function = draw.one_of(by_hand=by_hand, of_jax=of_jax)
    return draw.maybe_gradient(
        # XLA lacks JAX's product for f16, and JAX's softmax of f64 is only as good as f32.
        by_hand if draw.float in (np.float16, np.float64) else function,
        draw.floats(batch, queries, heads * shared, features),
        draw.floats(batch, keys, heads, features),
        draw.floats(batch, keys, heads, features),
        chance=0.15,
    )


@family
def product(draw):
    rows = draw.choice([1, 1, draw.size(2, 16), draw.size(2, 256)])
    inputs, outputs = draw.dims(2, draw.elements(2**14, 2**22) // max(1, rows // 16))
    inputs, outputs = (min(size, 2**22 * draw.scale // rows) for size in (inputs, outputs))
    spec, dims = draw.one_of(
        inputs_first=("ri,io->ro", (inputs, outputs)),
        outputs_first=("ri,oi->ro", (outputs, inputs)),
    )
    activation, spread = _activation(draw), math.sqrt(inputs)
    x, per_output = draw.floats(rows, inputs), draw.floats(outputs)
    if draw.sometimes(0.6):
        weights = draw.floats(*dims, formula=lambda w: w / spread)
        return draw.maybe_constant(
            lambda x, bias, w: activation(jnp.einsum(spec, x, w) + bias), x, per_output, weights
        )

    def scaled_before(x, scale, w):
        scale = scale[:, None] if spec == "ri,oi->ro" else scale
        return jnp.einsum(spec, x, w.astype(x.dtype) * (scale / (64 * spread)))

    def scaled_after(x, scale, w):
        return jnp.einsum(spec, x / spread, w.astype(x.dtype)) * (scale / 64)

    function = draw.one_of(scaled_before=scaled_before, scaled_after=scaled_after)
    weights = draw.integers(*dims, low=-127, high=128, dtype="int8")
    return draw.maybe_constant(function, x, per_output, weights)


@family
def scan(draw):
    dims, (axis,) = _array_and_axes(draw)
    draw.note(reverse=(reverse := draw.sometimes(0.25)))
    draw.wide_floats_only()
    function = draw.one_of(
        sum=lambda x: lax.cumsum(x, axis, reverse),
        sum_of_squares=lambda x: lax.cumsum(x * x, axis, reverse) / 2,
        product=lambda x: lax.cumprod(1 + x / 4096, axis, reverse),
        max=lambda x: lax.cummax(x, axis, reverse),
        count=lambda x: lax.cumsum((x > 0).astype("int32"), axis, reverse),
    )
    return function, draw.floats(*dims)


@family
def sort(draw):
    dims = draw.dims(draw.randint(1, 3), draw.elements(2**10, 2**17))
    draw.note(axis=(axis := draw.choice([-1, draw.randrange(len(dims))])))
    function = draw.one_of(
        sort=lambda x: jnp.sort(x, axis),
        descending=lambda x: jnp.sort(x, axis, descending=True),
        argsort=lambda x: jnp.argsort(x, axis),
        with_values=lambda x: lax.sort((x, jnp.flip(x)), axis, num_keys=1),
    )
    return function, draw.keys(*dims)


@family
def top_k(draw):
    length = draw.size(2, 2**16)
    rows, k = max(1, draw.elements(2**12, 2**18) // length), draw.size(1, min(length, 256))
    draw.note(k=k)
    return lambda x: lax.top_k(x, k), draw.keys(rows, length)


@family
def resize(draw):
    features, batch = draw.size(1, 64), draw.size(1, 4)
    side = math.sqrt(draw.elements(2**12, 2**17) / (features * batch))
    old = [max(2, round(side * draw.uniform(0.7, 1.3))) for _ in range(2)]
    factor = draw.choice([2, 2, 3, 0.5, draw.uniform(0.2, 4)])
    new = [max(1, round(size * factor)) for size in old]
    method, place = draw.choice(["nearest", "linear", "linear", "cubic"]), draw.choice([0, 2])
    for sizes in (old, new):
        sizes.insert(place, features)
    draw.note(method=method, to=new)
    return draw.maybe_gradient(
        lambda x: jax.image.resize(x, (batch, *new), method), draw.floats(batch, *old), chance=0.15
    )
