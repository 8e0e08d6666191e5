"""``torch.compile(model, backend="xlacore")``, against eager PyTorch."""

import copy
import gc
import weakref

import numpy as np
import pytest

import xlacore as xc
from small_devices import CoreBackend, fused_ops_of, recording

torch = pytest.importorskip("torch")
nn, F, assert_close = torch.nn, torch.nn.functional, torch.testing.assert_close
pytestmark = pytest.mark.slow


def compiled(function, backend="cpu", dynamic=None, **options):
    options["backend"] = backend
    return torch.compile(
        function, backend="xlacore", options=options, dynamic=dynamic, fullgraph=True
    )


class Counting(CoreBackend):
    """It notes the size of each array that it is sent."""

    def __init__(self):
        super().__init__("core")
        self.sent = []

    def put_array(self, array, device, may_share):
        self.sent.append(array.size)
        return super().put_array(array, device, may_share)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(11, 8), nn.Linear(8, 11)
        self.block = nn.TransformerEncoderLayer(8, 2, 16, 0.1, "gelu", batch_first=True)
        self.block.self_attn.dropout = 0

    def forward(self, tokens):
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1])
        return self.head(self.block(self.words(tokens), mask, is_causal=True)[:, -1])


def convolutional():
    return nn.Sequential(
        *(nn.Conv2d(3, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(4, 4, 2, 2, groups=2), nn.Flatten(), nn.Linear(16, 11)),
    )


@pytest.mark.parametrize("make", [Transformer, convolutional])
def test_training_gives_eagers_losses_and_state(make):
    x = torch.randint(11, (4, 5)) if make is Transformer else torch.randn(4, 3, 8, 8)
    original, labels = make(), torch.arange(4)

    def train(wrap):
        torch.manual_seed(1)
        model, losses = copy.deepcopy(original), []
        optimizer = torch.optim.SGD(model.parameters(), 0.03, momentum=0.5)
        loss_of = wrap(lambda x: F.cross_entropy(model(x), labels))
        for _ in range(20):
            optimizer.zero_grad()
            losses.append(loss := loss_of(x))
            loss.backward()
            optimizer.step()
        return losses, model.state_dict()

    expected = train(lambda function: function)
    assert expected[0][-1] < expected[0][0] / 2
    for backend in ("cpu", CoreBackend("core")):
        assert_close(train(lambda f, b=backend: compiled(f, b)), expected, rtol=1e-4, atol=1e-5)


def test_one_graph_serves_every_shape():
    def function(x, n):
        return x.view(x.shape[0] * 2, -1)[: n + 1].cumsum(0) / x.shape[1], x.shape[0] + n

    run = compiled(function, dynamic=True)
    for rows, columns, n in [(3, 4, 2), (5, 8, 4), (3, 4, 3)]:
        x = torch.randn(rows, columns)
        assert_close(run(x, n), function(x, n))


def test_arguments_are_mutated_and_views_share_memory():
    def function(cache, x, at):
        cache.index_copy_(0, at, x)
        y = x.T * 2
        return cache[1], y, y[1:], x.sum(0).expand(3, -1)

    x, at = torch.randn(2, 3), torch.tensor([1, 3])
    ours, theirs = torch.zeros(4, 3), torch.zeros(4, 3)
    actual, expected = compiled(function)(ours, x, at), function(theirs, x, at)
    for results in (actual, expected):
        results[0].add_(1)
        results[1].neg_()
    assert_close((ours, actual), (theirs, expected), check_stride=True)


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
def test_random_ops_draw_what_eager_draws(backend):
    def function(x):
        noise = torch.randn_like(x.T).T + torch.rand(3) + torch.empty(3).uniform_(2, 3)
        picks = torch.multinomial(x.abs(), 2), torch.randint(9, (4,)), torch.randperm(5)
        return F.dropout(x.T, 0.4), noise, torch.normal(x, 2), torch.bernoulli(x.sigmoid()), picks

    def twice(function):
        torch.manual_seed(5)
        return function(x), function(x), torch.rand(2)

    x = torch.randn(20, 3)
    assert_close(twice(compiled(function, backend)), twice(function))


def test_bernoulli_draws_as_eager_does_in_any_dtype():
    def function(p):
        return torch.bernoulli(p.bfloat16()), torch.empty(50, dtype=torch.bool).bernoulli_(p)

    p, results = torch.rand(50), []
    for run in (compiled(function, "interpreter"), function):
        torch.manual_seed(3)
        results.append(run(p))
    assert_close(*results)


def test_ops_whose_plain_formula_differs_from_eager():
    def function(x, scale, at):
        zeros = x * 0 * x.sign()
        return (
            (x.half() / 1000 * scale, x.half() / scale),  # f16 cannot hold the scale
            (x.index_fill(0, at, 7), zeros.digamma(), (-zeros).sign().signbit()),
            torch.linspace(4.3, 1, 9, dtype=torch.long),
            torch.linspace(x[0] + 0.9, x[2], 9, dtype=torch.long),
            torch.linalg.inv(x.diag()),  # which has an effect: it checks its result
        )

    arguments = torch.tensor([10.0, -20, 30]), torch.tensor(1e5), torch.tensor([-1])
    assert_close(compiled(function, "interpreter")(*arguments), function(*arguments))
    with pytest.raises(IndexError, match="index_add.*out of range"):
        compiled(torch.index_add, "interpreter")(torch.ones(3), 0, arguments[2], torch.ones(1))


def assert_same_gradients(function, *arguments, weights=(), **tolerances):
    def outcome(run):
        results = torch.utils._pytree.tree_leaves(run(*arguments))
        loss = sum(y.flatten().float() @ torch.linspace(-1, 2, y.numel()) for y in results)
        inputs = [x for x in (*arguments, *weights) if x.requires_grad]
        return results, torch.autograd.grad(loss, inputs)

    actual, expected = outcome(compiled(function, "interpreter")), outcome(function)
    assert_close(actual, expected, **{"rtol": 1e-4, "atol": 1e-4} | tolerances)


def variable(*shape):
    return torch.randn(shape, requires_grad=True)


@pytest.mark.parametrize(
    ("space", "options"),
    [
        ((1, 4), ("bilinear", "reflection", True)),
        ((3, 4), ("bicubic", "zeros", False)),
        ((3, 4), ("nearest", "border", False)),
        ((3, 2, 4), ("bilinear", "reflection", False)),
    ],
)
def test_grid_sample(space, options):
    grid = variable(2, *[3] * len(space), len(space))
    assert_same_gradients(lambda *x: F.grid_sample(*x, *options), variable(2, 3, *space), grid)


def test_gradients_of_embedding_bags():
    def function(table, weights, *bags):
        options = [{"mode": "sum", "per_sample_weights": weights}, {}, {"mode": "max"}]
        return [F.embedding_bag(bags[0], table, bags[1], padding_idx=5, **own) for own in options]

    bags = torch.tensor([1, 2, 2, 5, 0, 5, 3, 1]), torch.tensor([0, 3, 3, 4])
    assert_same_gradients(function, variable(7, 3), variable(8), *bags)


def test_gradients_of_an_lstm_with_weight_norm():
    lstm = nn.LSTM(4, 3, bidirectional=True)
    head = nn.utils.parametrizations.weight_norm(nn.Linear(6, 2))

    def function(x, *state):
        y, state = lstm(x, state)
        return head(y), state

    arguments = torch.randn(5, 2, 4), variable(2, 2, 3), variable(2, 2, 3)
    with torch._dynamo.config.patch(allow_rnn=True):
        assert_same_gradients(
            function, *arguments, weights=[*lstm.parameters(), *head.parameters()]
        )


def test_gradients_of_a_mixture_of_experts():
    x, weights = (torch.randn(n).bfloat16().requires_grad_() for n in [(16, 16), (4, 8, 16)])
    ends = torch.tensor([3, 3, 9, 16], dtype=torch.int32)
    assert_same_gradients(lambda x, w: F.grouped_mm(x, w.mT, offs=ends), x, weights, rtol=2e-2)


def test_gradients_of_replicated_edges_and_a_masked_scatter():
    def function(x, source, mask):
        return F.pad(x.masked_scatter(mask, source), (2, 1, -1, 3), "replicate")

    assert_same_gradients(function, variable(2, 3, 4), variable(5, 4), torch.arange(4) % 2 == 1)


def test_distances():
    def function(x):
        return torch.cdist(x, x, torch.inf), torch.pdist(x, torch.inf)

    x = torch.tensor([[1, torch.nan], [torch.inf, 2], [0, 1]])
    assert_close(compiled(function, "interpreter")(x), function(x), equal_nan=True)
    assert_same_gradients(
        lambda x: [torch.cdist(x, x[:2], p) for p in (0.5, 2, torch.inf)], variable(3, 4)
    )


def test_a_scatter_sums_bf16_in_f32():
    def function(x, at):
        return x[:1].scatter_add(0, at, x), x[:1].scatter_reduce(0, at, x, "mean")

    arguments = torch.ones(1023).bfloat16(), torch.zeros(1023, dtype=torch.long)
    assert [x.item() for x in compiled(function)(*arguments)] == [1024, 1]


def test_as_strided_counts_from_the_start_of_the_storage():
    run = compiled(lambda x: x.as_strided((2,), (2,), 3) + 0, "interpreter")
    for start in (0, 2):
        assert run(torch.arange(9.0)[start : start + 6]).tolist() == [3, 5]


def test_a_weight_may_change_its_strides_and_keep_its_address():
    data, weight = torch.arange(8.0), nn.Parameter(torch.ones(4), requires_grad=False)
    run = compiled(lambda: weight + 1)
    for view in (data[:4], data[::2]):
        weight.data = view
        assert_close(run(), view + 1)


def test_a_checkpoint_repeats_its_dropout():
    def function(x):
        block = lambda x: F.dropout(x.sin(), 0.5).exp()  # noqa: E731
        return torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False).sum()

    def gradient(function):
        torch.manual_seed(2)
        return torch.autograd.grad(function(x), x)

    x = torch.randn(30, requires_grad=True)
    assert_close(gradient(compiled(function, "interpreter")), gradient(function))


def test_branches_and_loops_check_only_what_runs():
    def function(x, at):
        picked = torch.cond(at.sum() < 4, lambda x, at: x[at], lambda x, at: x[:1] * 0, (x, at))
        step = lambda n, y: (n + 1, y * 2)  # noqa: E731
        return torch.while_loop(lambda n, y: n < 3, step, (at.sum(), picked))[1]

    run, x = compiled(function), torch.arange(4.0)
    assert [run(x, torch.tensor([at])).item() for at in (1, 3, 9)] == [4, 3, 0]
    with pytest.raises(IndexError, match="out of range for an axis of size 4"):
        run(x, torch.tensor([-5]))


def test_cpu_shares_the_memory_of_tensors(tmp_path, monkeypatch):
    """The weights are mapped from a file at an odd place, as those of safetensors are."""
    np.arange(1 + 64 * 64, dtype=np.float32).tofile(tmp_path / "weights")
    layer, x = nn.Linear(64, 64, bias=False), torch.ones(2, 64)
    mapped = np.memmap(tmp_path / "weights", np.float32, "c", 4, (64, 64))
    layer.weight.data = torch.from_numpy(mapped)
    earlier_view, backend, sent = layer.weight.detach(), xc.get_local_backend("cpu"), []
    put = backend.put_array
    monkeypatch.setattr(backend, "put_array", lambda *a: sent.append(put(*a)) or sent[-1])
    run = compiled(layer)
    with torch.no_grad():
        run(x)
        assert {x.data_ptr(), layer.weight.data_ptr()} <= {h.unsafe_buffer_pointer() for h in sent}
        earlier_view[0, 0], sent[:] = -1e4, []
        assert_close(run(x), x @ earlier_view.T)
    assert len(sent) == 1


def test_a_weight_that_numpy_also_has_stays_shared_with_it():
    layer, data = nn.Linear(8, 8), np.ones(99, np.float32)
    start = 1 if data.ctypes.data % 64 == 0 else 0
    layer.weight.data = torch.from_numpy(data[start : start + 64].reshape(8, 8))
    run, x = compiled(layer), torch.ones(8)
    for value in (2, 3):
        data[:] = value
        assert_close(run(x), layer.bias + 8 * value)


def test_a_device_gets_weights_once_and_again_when_they_change():
    layer, x, backend = nn.Linear(10, 10), torch.ones(3, 10, requires_grad=True), Counting()
    run = compiled(layer, backend)

    def times_sent():
        backend.sent.clear()
        y, expected = run(x), layer(x)
        assert_close(*((z, torch.autograd.grad(z.sum(), x)) for z in (y, expected)))
        return backend.sent.count(100)

    assert [times_sent(), times_sent()] == [1, 0]
    layer.weight.data[3, 4] = 7  # which the tensor's version does not show
    assert [times_sent(), times_sent()] == [1, 0]
    layer.weight.data = layer.weight.data * 2
    assert times_sent() == 1


def test_without_hashing_a_device_goes_by_the_version_of_a_weight():
    layer, x = nn.Linear(2, 2), torch.ones(2)
    run = compiled(layer, Counting(), hash_weights=False)
    with torch.no_grad():
        before = run(x)
        layer.weight.data += 1
        assert_close(run(x), before)
        layer.weight += 1
        assert_close(run(x), before + 4)


def test_narrow_weights_reach_the_kernel_for_few_rows(monkeypatch):
    """The first product is the one that torchao writes for weights in int8."""

    def function(x, quantized, scales, halves):
        return x @ quantized.t().to(x.dtype) * scales, F.linear(x.bfloat16(), halves)

    backend, modules = xc.get_local_backend("cpu"), []
    compile_module = backend.compile_module
    monkeypatch.setattr(
        backend, "compile_module", lambda m, o: modules.append(m) or compile_module(m, o)
    )
    weights = torch.randint(-9, 9, (1024, 512))
    arguments = (
        torch.randint(3, (1, 512)).float(),
        weights.char(),
        torch.rand(1024),
        weights.bfloat16(),
    )
    assert_close(compiled(function)(*arguments), function(*arguments))
    kernels = [
        op for op in modules[0].walk() if "few_rows" in op.attributes.get("call_target_name", "")
    ]
    assert {"s8[1024,512]", "bf16[1024,512]"} <= {
        str(x.type) for op in kernels for x in op.operands
    }


def test_weights_are_freed_with_their_model():
    run, weight = compiled(F.linear), nn.Parameter(torch.ones(40, 40))
    with torch.no_grad():
        run(torch.ones(40), weight)
        weight = nn.Parameter(torch.ones(40, 40))  # PyTorch may keep the one that it traced
        run(torch.ones(40), weight)
    storage = weakref.ref(weight.untyped_storage())
    del weight
    gc.collect()
    compiled(torch.neg)(torch.ones(1))  # jaxlib drops its references at its next call
    assert storage() is None


def test_a_device_without_s64_is_exact_or_refuses():
    def function(ids):
        return (ids * ids).sum() // -7, ids.argmax(), torch.arange(9)[ids.remainder(9)]

    run, ids = compiled(function, CoreBackend("core")), torch.tensor([-3, 20_000, 5])
    assert_close(run(ids), function(ids))
    for large in (70_000, 2**32 + 1):
        with pytest.raises(xc.ArgumentError, match="more than 30 bits, and the backend lacks s64"):
            run(torch.tensor([1, large, 1]))
    add = compiled(lambda x: x.index_add(0, x * 0, x), CoreBackend("core"))
    with pytest.raises(xc.ArgumentError, match="more than 30 bits"):
        add(torch.full((9,), 2**29))


def test_a_failed_check_names_its_line_and_changes_nothing():
    def function(total, x, ids):
        total += 1
        return F.embedding(ids, x), 7 // ids

    run, total, x = compiled(function), torch.zeros(1), torch.ones(3, 2)
    line = function.__code__.co_firstlineno + 2
    for wrong in (3, -1, 2**32 + 1):
        with pytest.raises(
            IndexError, match=rf"embedding.*test_compile.py:{line}: an index is out"
        ):
            run(total, x, torch.tensor([1, wrong]))
    with pytest.raises(xc.ArgumentError, match="divided by zero"):
        run(total, x, torch.tensor([1, 0]))
    assert total == 0


def test_what_xlacore_lacks_is_named():
    def function(x):
        return torch.special.airy_ai(x)

    line = function.__code__.co_firstlineno + 1
    with pytest.raises(
        xc.UnsupportedError, match=rf"special_airy_ai.* at .*test_compile.py:{line}"
    ):
        compiled(function)(torch.ones(2))
    with pytest.raises(xc.UnsupportedError, match="nonzero.*depends on the data"):
        compiled(lambda x: x.nonzero())(torch.ones(2))
    with pytest.raises(Exception, match="has the options backend and hash_weights.*device"):
        compiled(torch.neg, device="cpu")(torch.ones(2))


def test_fused_ops_arrive_whole():
    def function(x, mask):
        y = F.scaled_dot_product_attention(x, x[:, :1], x[:, :1], mask, enable_gqa=True)
        return F.gelu(F.layer_norm(y, (4,))).softmax(1)

    backend, x = recording(xc.ir.OP_NAMES | xc.passes.FUSED_OP_NAMES), torch.randn(2, 2, 3, 4)
    mask = torch.tensor([[True, False, True], [False] * 3, [True] * 3])  # one row sees no key
    assert_close(compiled(function, backend)(x, mask), function(x, mask))
    names = [
        op.attributes["name"].removeprefix("xlacore.") for op in fused_ops_of(*backend.programs)
    ]
    assert names == ["attention", "layer_norm", "gelu", "softmax"]


def test_a_mixture_of_experts():
    def function(x, experts, weights):
        ends = torch.histc(experts.float(), 4, 0, 3).cumsum(0, dtype=torch.int32)
        return F.grouped_mm(x, weights.mT, offs=ends)

    run, weights = (
        compiled(function, "interpreter", dynamic=False),
        torch.randn(4, 8, 16).bfloat16(),
    )
    for experts in (torch.tensor([1, 3]), torch.tensor([0, 0, 2, 2, 2, 3])):
        x = torch.randn(len(experts), 16).bfloat16()
        assert_close(run(x, experts, weights), function(x, experts, weights))


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(4, 3, batch_first=True),
        lambda: nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
        lambda: nn.Sequential(
            nn.ConvTranspose1d(2, 4, 3, 2, 1, 1, 2), nn.GroupNorm(2, 4), nn.RMSNorm(8)
        ),
        lambda: nn.Linear(4, 3).bfloat16(),
    ],
    ids=["lstm", "encoder", "transposed", "bf16"],
)
def test_pytorchs_own_layers(make):
    model = make().eval()
    x = torch.randn(3, 2, 4, dtype=next(model.parameters()).dtype)
    with torch.no_grad(), torch._dynamo.config.patch(allow_rnn=True):
        assert_close(compiled(model)(x), model(x))
