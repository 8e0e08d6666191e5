"""PyTorch's exports in `load_model` and the commands."""

import collections
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import xlacore as xc
from small_devices import CoreBackend

torch = pytest.importorskip("torch")
nn, Dim, assert_close = torch.nn, torch.export.Dim, torch.testing.assert_close
pytestmark = pytest.mark.slow

Pair = collections.namedtuple("Pair", "low high")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="tests.Pair")


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(10, 3), nn.Linear(3, 10, bias=False)
        self.head.weight = self.words.weight
        self.register_buffer("seen", torch.zeros((), dtype=torch.long), persistent=False)

    def forward(self, ids, extras, unused=None, *, scale):
        self.seen += ids.shape[0]
        y = self.head(self.words(ids)) * scale + extras["shift"][0]
        return {"y": y.log(), "range": Pair(y.min(), y.max()), "seen": self.seen + 0, "n": 3}


def arguments(*ids):
    return torch.tensor(ids), {"shift": [torch.tensor(99.0)]}, None


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    """The model, its export and the file of that."""
    model, path = Counter(), tmp_path_factory.mktemp("exports") / "counter.pt2"
    dynamic = {
        "ids": {0: Dim("n", max=6)},
        "extras": {"shift": [None]},
        "unused": None,
        "scale": None,
    }
    program = torch.export.export(model, arguments(1, 2), {"scale": 2}, dynamic_shapes=dynamic)
    torch.export.save(program, path)
    return model, program, path


@pytest.mark.parametrize(
    ("kind", "backend"),
    [("file", "cpu"), ("program", "interpreter"), ("bytes", CoreBackend("core"))],
)
def test_a_model_keeps_its_names_nesting_and_state(counter, kind, backend):
    original, program, path = counter
    original.seen = torch.tensor(0)
    model = xc.load_model(
        {"file": path, "program": program, "bytes": path.read_bytes()}[kind], backend
    )
    assert model.signature.startswith("(ids: s64[s")
    assert "extras: {'shift': [f32[]]}, unused: None, *, scale: 2, state_dict: {" in model.signature
    for ids in [(1, 2, 3), (9,), (4, 4, 0)]:
        actual, expected = (f(*arguments(*ids), scale=2) for f in (model, original))
        assert actual["range"]._fields == Pair._fields
        assert_close(
            torch.utils._pytree.tree_map(torch.as_tensor, actual), expected | {"n": torch.tensor(3)}
        )
        with pytest.raises(
            xc.ArgumentError,
            match=r"embedding.*test_load_model.py:\d+: an index is out of range for an axis of size 10",
        ):
            model(*arguments(*ids[1:], 10), scale=2)
    with pytest.raises(xc.ShapeError, match="axis 0 of ids has size 7.* at most 6"):
        model(*arguments(*range(7)), scale=2)
    with pytest.raises(xc.ArgumentError, match="scale was 2 in the export"):
        model(*arguments(1), scale=3)


def test_weights_are_bound_by_name():
    first, second, x = nn.Linear(3, 2), nn.Linear(3, 2), torch.ones(3)
    model, before = xc.load_model(torch.export.export(first, (x,))), first(x).detach()
    first.weight.data += 1
    assert_close(torch.tensor(model(x)), before)
    assert_close(torch.tensor(model.bind(state_dict=second.state_dict())(x)), second(x))


def test_a_saved_model_runs_without_pytorch(counter, tmp_path):
    original, _, path = counter
    model = xc.load_model(path)
    model(*arguments(1, 2), scale=2)
    model.save(tmp_path / "saved")
    script = f"""
import sys
sys.modules["torch"] = None
import numpy as np, xlacore as xc
model = xc.load_model({str(tmp_path / "saved")!r})
call = lambda *ids: model(np.array(ids), {{"shift": [99.0]}}, scale=2)
result = call(3, 4)
print(result["seen"], result["range"].high)
for attempt in (lambda: call(3, 10), lambda: call(1), lambda: xc.load_model({str(path)!r})):
    try:
        attempt()
    except xc.XlaError as error:
        print(error)
"""
    lines = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    high = original(*arguments(3, 4), scale=2)["range"].high.item()
    assert list(map(float, lines[0].split())) == pytest.approx([4, high])
    assert "out of range" in lines[1] and "s64[1]" in lines[2] and "needs PyTorch" in lines[3]


@pytest.mark.parametrize(
    ("function", "dims", "good", "bad", "message"),
    [
        (
            lambda x, y: x * 2 if len(y) > 8 or x.shape[0] > 8 else x + 2,
            (Dim.AUTO, None),
            (8, 8),
            (9, 8),
            "at most 8",
        ),
        (
            lambda x, y: x if x.shape[0] % 3 == 1 else -x,
            (Dim.AUTO, Dim.AUTO),
            (7, 2),
            (6, 2),
            r"x.shape\[0\] % 3.*x is f32\[6\]",
        ),
        (lambda x, y: x + y[::2], (n := Dim("n", min=3), 2 * n), (5, 10), (5, 9), "y.*2\\*s"),
        (lambda x, y: x + y[::2], (n, 2 * n), (3, 6), (2, 4), "at least 3"),
    ],
)
def test_sizes_outside_the_guards_are_refused(function, dims, good, bad, message, tmp_path):
    dynamic = [dim and {0: dim} for dim in dims]
    program = torch.export.export(
        Function(function), (torch.ones(4), torch.ones(8)), dynamic_shapes=dynamic
    )
    torch.export.save(program, tmp_path / "f.pt2")
    model, inputs = xc.load_model(tmp_path / "f.pt2", "interpreter"), list(map(torch.randn, good))
    assert_close(torch.tensor(model(*inputs)), function(*inputs))
    with pytest.raises(xc.ShapeError, match=message):
        model(*map(torch.randn, bad))


def test_a_size_below_two_is_refused_where_the_graph_relies_on_two():
    function = Function(lambda x: x[:2].sum() + x.roll(1))
    program = torch.export.export(function, (torch.ones(4),), dynamic_shapes=[{0: Dim.AUTO}])
    model = xc.load_model(program, "interpreter")
    for size in (0, 1):
        with pytest.raises(xc.ShapeError, match=f"x has size {size}.*traced for 2 or more"):
            model(torch.ones(size))


@pytest.mark.parametrize(
    ("function", "op"),
    [
        (lambda x: x.squeeze().softmax(0), "squeeze"),
        (lambda x: (y := x[-2:]).sum() / y.shape[0], "slice"),
        (lambda x: torch.cond(x.sum() > 0, lambda x: x[:2].sum(), torch.sum, (x,)), "slice"),
    ],
)
def test_size_one_is_refused_where_it_changes_a_shape(function, op):
    x = torch.rand(4, 2)
    program = torch.export.export(Function(function), (x,), dynamic_shapes=[{0: Dim.AUTO}])
    model = xc.load_model(program, "interpreter")
    assert_close(torch.tensor(model(x[:2])), function(x[:2]))
    with pytest.raises(xc.ShapeError, match=rf"x has size 1.*aten\.{op}.*another shape"):
        model(x[:1])


def write_to_the_copy(x):
    (y := x * 2).T.reshape(-1).add_(1)
    return y


def write_to_the_source(x):
    copy = (y := x * 2).T.contiguous()
    y[:, 0] = 7
    return copy


def write_to_another_copy(x):
    first, second = (y := x * 2).T.contiguous(), y.T.contiguous()
    first.add_(1)
    return second


def write_to_a_copy_of_the_copy(x):
    (y := x * 2).T.contiguous().T.contiguous().add_(1)
    return y


@pytest.mark.parametrize(
    "function",
    [write_to_the_copy, write_to_the_source, write_to_another_copy, write_to_a_copy_of_the_copy],
)
def test_size_one_is_refused_where_a_copy_would_become_a_view(function, tmp_path):
    x = torch.rand(4, 3)
    program = torch.export.export(Function(function), (x,), dynamic_shapes=[{0: Dim.AUTO}])
    torch.export.save(program, tmp_path / "f.pt2")
    model = xc.load_model(tmp_path / "f.pt2", "interpreter")
    assert_close(torch.tensor(model(x[:2])), function(x[:2]))
    with pytest.raises(xc.ShapeError, match=r"x has size 1.*no longer copies"):
        model(x[:1])


def test_size_one_is_refused_where_the_write_is_in_a_block():
    def function(x):
        copy = (y := x * 2).T.contiguous()
        with torch.no_grad():
            copy.add_(1)
        return y

    x = torch.rand(4, 3)
    program = torch.export.export(Function(function), (x,), dynamic_shapes=[{0: Dim.AUTO}])
    with pytest.raises(xc.ShapeError, match=r"x has size 1.*contiguous.*no longer copies"):
        xc.load_model(program, "interpreter")(x[:1])


def scale_the_queries(x):
    q, k, v = (x * 2).chunk(3, -1)
    return q.contiguous().mul_(0.5) * k + v


def fill_a_cache(x):
    cache = x.new_zeros(x.shape[0], 2, 3)
    cache[:, 0] = x
    keys = cache[:, 0].reshape(-1)
    cache[:, 1] = -x * x
    return keys + cache[:, 1].reshape(-1)


@pytest.mark.parametrize(
    "function", [lambda x: (x * 2).T.reshape(-1).add_(1).relu_(), scale_the_queries, fill_a_cache]
)
def test_size_one_is_taken_where_no_write_through_a_view_shows(function):
    function = Function(function)
    x = torch.rand(4, 3)
    program = torch.export.export(function, (x,), dynamic_shapes=[{0: Dim.AUTO}])
    assert_close(torch.tensor(xc.load_model(program, "interpreter")(x[:1])), function(x[:1]))


def test_an_export_can_keep_its_guards_on_size_one():
    function = Function(lambda x: x if x.shape[0] > 1 else -x)
    with torch.fx.experimental._config.patch(backed_size_oblivious=True):
        program = torch.export.export(function, (torch.ones(4),), dynamic_shapes=[{0: Dim.AUTO}])
    with pytest.raises(xc.ShapeError, match=r"x.shape\[0\] > 1"):
        xc.load_model(program, "interpreter")(torch.ones(1))


@pytest.mark.parametrize(
    ("exporting", "loading"), [(torch.float32, torch.bfloat16), (torch.float64, torch.float32)]
)
def test_a_model_keeps_the_default_dtype_of_its_export(exporting, loading, tmp_path):
    function = Function(lambda n: (n / 3 + torch.ones(2), n > 300.5, n > 2**24 + 0.5))
    n = torch.tensor([301, 2**24 + 1])
    try:
        torch.set_default_dtype(exporting)
        expected = function(n)
        torch.export.save(torch.export.export(function, (n,)), tmp_path / "f.pt2")
        torch.set_default_dtype(loading)
        actual = xc.load_model(tmp_path / "f.pt2", "interpreter")(n)
        assert torch.get_default_dtype() == loading
    finally:
        torch.set_default_dtype(torch.float32)
    assert_close(tuple(map(torch.tensor, actual)), expected)


def test_a_module_must_be_exported_first():
    with pytest.raises(xc.XlaError, match="Linear is a module.*torch.export.export"):
        xc.load_model(nn.Linear(3, 2))


def test_the_callers_autocast_does_not_change_a_model():
    layer, x = nn.Linear(3, 2), torch.ones(3)
    program = torch.export.export(layer, (x,))
    with torch.autocast("cpu"):
        model = xc.load_model(program, "interpreter")
    assert_close(torch.tensor(model(x)), layer(x))


def test_weights_without_data_are_refused():
    program = torch.export.export(nn.Linear(3, 2, device="meta"), (torch.ones(3, device="meta"),))
    with pytest.raises(xc.UnsupportedError, match="weight of forward has no data"):
        xc.load_model(program)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.filterwarnings("ignore::UserWarning")  # PyTorch's, about its own layers
def test_recurrent_layers_are_loops(kind):
    options = {"proj_size": 2} if kind is nn.LSTM else {"bias": kind is nn.GRU}
    layer, x = kind(4, 3, 2, bidirectional=True, batch_first=True, **options), torch.randn(2, 5, 4)
    actual = xc.load_model(torch.export.export(layer, (x,)), "interpreter")(x)
    assert_close(torch.utils._pytree.tree_map(torch.tensor, actual), layer(x))


def test_numbers_taken_from_tensors_are_computed_and_checked():
    def function(x, at):
        start = at.item()
        torch._check(start >= 0)
        torch._check(start + 2 <= 5)
        return x.narrow(0, start, 2) * (start + 1)

    x = torch.arange(5.0)
    model = xc.load_model(
        torch.export.export(Function(function), (x, torch.tensor(1))), "interpreter"
    )
    assert model(x, 3).tolist() == [12, 16]
    with pytest.raises(xc.ArgumentError, match="assertion failed"):
        model(x, 4)


def test_random_ops_use_the_backends_generator():
    def function(x):
        return torch.randn_like(x), nn.functional.dropout(x, 0.75)

    model = xc.load_model(torch.export.export(Function(function), (x := torch.ones(20_000),)))
    noise, kept = model(x)
    assert [noise.mean(), noise.std(), kept.mean()] == pytest.approx([0, 1, 1], abs=0.07)
    assert set(kept) == {0, 4} and not np.array_equal(noise, model(x)[0])


def test_writing_to_an_argument_is_refused():
    program = torch.export.export(Function(lambda x: x.add_(1) * 2), (torch.ones(2),))
    with pytest.raises(xc.UnsupportedError, match="writes to its argument x"):
        xc.load_model(program)


def test_a_damaged_file_gets_a_clear_error(counter, tmp_path):
    original, _, path = counter
    data, damaged = path.read_bytes(), tmp_path / "damaged.pt2"
    at = data.index(original.words.weight.detach().numpy().tobytes())
    for content in (b"", b"text", data[:40], data[:-100], data[:at] + bytes(4) + data[at + 4 :]):
        damaged.write_bytes(content)
        with pytest.raises(xc.LoadError, match="damaged.pt2 is truncated or damaged"):
            xc.load_model(damaged)
    for part, change in [
        ("model.json", lambda x: x[:-9]),
        ("weight_0", lambda x: x[:8]),
        ("weight_0", lambda x: b""),
        ("model.json", lambda x: x.replace(b"aten.log", b"acme.log")),
    ]:
        with zipfile.ZipFile(path) as source, zipfile.ZipFile(damaged, "w") as target:
            for name in source.namelist():
                target.writestr(
                    name,
                    change(source.read(name)) if name.endswith(f"/{part}") else source.read(name),
                )
        with pytest.raises(xc.LoadError, match="damaged.pt2 is truncated or damaged"):
            xc.load_model(damaged)
    torch.save(original.state_dict(), damaged)
    with pytest.raises(xc.LoadError, match="holds no exported program"):
        xc.load_model(damaged)
    with pytest.raises(xc.LoadError, match="use load_model"):
        xc.load(path)


def test_the_commands_take_a_pt2_file(counter, xlacore_command):
    original, _, path = counter
    original.seen = torch.tensor(0)
    xlacore_command("run", path, "[1,2,3]", "99", "-o", "out.npz")
    assert_close(
        torch.tensor(np.load("out.npz")["arr_0"]), original(*arguments(1, 2, 3), scale=2)["y"]
    )
    line = Counter.forward.__code__.co_firstlineno + 3
    assert f"test_load_model.py:{line}" in xlacore_command(
        "run", path, "[1]", "-99", "--check-nan", exit_code=1
    )
    assert "test_load_model.py:" in xlacore_command(
        "profile", path, "--shape", "s64[4]", "--runs", 1
    )
    assert "out of range" in xlacore_command("run", path, "[10]", "1", exit_code=2)
    assert "ids: s64[s" in xlacore_command("show", path)
    assert "gather" in xlacore_command("show", path, "--backend", "core_set", "--shape", "s64[4]")
    assert "a program has no state" in xlacore_command(
        "convert", path, "-o", "out.mlir", exit_code=2
    )


def test_a_model_without_state_converts_at_its_examples_shapes(xlacore_command):
    layer, x = nn.Linear(3, 2), torch.ones(5, 3)
    torch.export.save(torch.export.export(layer, (x,), dynamic_shapes=[{0: Dim.AUTO}]), "layer.pt2")
    xlacore_command("convert", "layer.pt2", "-o", "layer.mlir")
    xlacore_command("compile", "layer.pt2", "--shape", "f32[1,3]", "-o", "layer.exe")
    assert_close(torch.tensor(xc.load_model("layer.mlir")(x)), layer(x))
    assert_close(torch.tensor(xc.load_executable("layer.exe")(x[:1])), layer(x[:1]))
