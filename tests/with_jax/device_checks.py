"""Checks of JAX under `xlacore.jax.use`, which needs a process of its own.

``python device_checks.py BACKEND [CHECK ...]`` runs them. ``ROUNDS`` in the environment says how
often those that depend on timing are tried.
"""

import concurrent.futures
import contextlib
import gc
import io
import os
import queue
import random
import signal
import sys
import threading
import time
import warnings

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax.experimental import checkify, io_callback

import xlacore as xc
import xlacore.jax
from small_devices import CoreBackend, interpreter_with
from xlacore_interpreter._backend import InterpreterBackend

ROUNDS = int(os.environ.get("ROUNDS", "10"))
X = np.float32([[4, 1, 0], [1, 3, 1], [0, 1, 2]])
P = jax.sharding.PartitionSpec


class QueuedBuffer(xc.Buffer):
    def read_array(self):
        return self.handle.result()

    def wait(self):
        self.handle.result()


class QueuedExecutable(xc.Executable):
    def __init__(self, backend, module, options):
        super().__init__(backend, module, options)
        self.inner = backend.inner.compile(module)
        self.count = len(module.main.body.results)

    def run_flat(self, arguments):
        results = [concurrent.futures.Future() for _ in range(self.count)]

        def work():
            self.backend.is_open.wait()
            try:
                if self.backend.is_broken:
                    raise OSError("the card fell out")
                made = self.inner(*(argument.result() for argument in arguments[0]))
                for result, array in zip(results, made if self.count != 1 else [made], strict=True):
                    result.set_result(array)
            except Exception as error:
                for result in results:
                    result.set_exception(error)

        self.backend.queue.put(work) if self.count else work()
        return [results]


class QueuedBackend(xc.Backend):
    """An asynchronous device, which works only while it `is_open`."""

    buffer_class = QueuedBuffer

    def __init__(self):
        super().__init__("queued")
        self.inner, self.queue = InterpreterBackend(), queue.SimpleQueue()
        self.is_open, self.is_broken = threading.Event(), False
        self.is_open.set()
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        while True:
            self.queue.get()()

    def put_array(self, array, device, may_share):
        (future := concurrent.futures.Future()).set_result(array.copy())
        return future

    def compile_module(self, module, options):
        return QueuedExecutable(self, module, options)


def without_custom_calls():
    return interpreter_with(
        InterpreterBackend.supported_ops - {"stablehlo.custom_call"}, decompose=False
    )


xc.register_local_backend_factory("core", lambda: CoreBackend("core"))
xc.register_local_backend_factory("queued", QueuedBackend)
xc.register_local_backend_factory("plain", without_custom_calls)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def printed_by(function, *arguments):
    with contextlib.redirect_stdout(io.StringIO()) as stream:
        result = jax.block_until_ready(function(*arguments))
        jax.effects_barrier()
    return result, stream.getvalue().splitlines()


def every_compilation(backend):
    @xc.passes.rewrites("stablehlo.tan", "chlo.tan")
    def to_cosine(op, emit):
        return emit("cosine", *op.operands)

    backend.passes = (to_cosine, *backend.passes)
    for function in jnp.tan, jax.vmap(jax.lax.tan), jax.jit(jnp.tan).lower(X).compile():
        assert_close(function(X), np.cos(X))
    assert_close(xlacore.jax.jit(lambda x: jnp.tan(x))(X), np.cos(X))
    assert_close(xlacore.jax.jit(jnp.tan, InterpreterBackend())(X), np.tan(X))
    backend.passes = backend.passes[1:]


def transfers(backend):
    names = "bool int8 uint16 uint32 float16 complex64 bfloat16 float8_e4m3fn float4_e2m1fn int4"
    for dtype in (np.dtype(getattr(ml_dtypes, name, name)) for name in names.split()):
        whole = X.astype(dtype)
        for array in whole, whole.T[::-1, ::2], whole[:0], whole[0, 0, ...], whole[:1].repeat(2, 0):
            np.testing.assert_array_equal(jax.device_put(array), array, strict=True)
        np.testing.assert_array_equal(jnp.flip(whole), np.flip(whole), strict=True)
    first = jnp.array(X)
    assert first.unsafe_buffer_pointer() != jnp.copy(first).unsafe_buffer_pointer()
    own = X.copy()
    placed = jnp.array(own).block_until_ready()
    own[:] = 0
    assert_close(jax.device_put(placed, jax.devices("cpu")[0]), X)
    on_host = jax.jit(lambda x: jax.device_put(x + 1, jax.memory.Space.Host))(placed)
    assert_close(on_host, X + 1)


def donation(backend):
    step, x = jax.jit(lambda x: x + 1, donate_argnums=0), jnp.array(X)
    y = step(x)
    z = step(y)
    assert (x.is_deleted(), y.is_deleted(), z.is_deleted()) == (True, True, False)
    assert_close(z, X + 2)
    z.delete()
    with pytest.raises((RuntimeError, ValueError), match="deleted"):
        step(z)


def callbacks(backend):
    @jax.jit
    def function(x):
        def turn(x, _):
            jax.debug.print("a {}", x[0].astype(jnp.uint8), ordered=True)
            jax.debug.print("b", ordered=True)
            return jax.pure_callback(lambda x: np.asarray(x) + 1, x, x), None

        return io_callback(np.negative, x, jax.lax.scan(turn, x, length=2)[0])

    result, lines = printed_by(function, X[0])
    assert (result.tolist(), lines) == ([-6, -3, -2], ["a 4", "b", "a 5", "b"])
    checked = checkify.checkify(lambda x: checkify.check(x > 0, "it is {}", x))
    assert "it is -1" in jax.jit(checked)(-1)[0].get()


def linear_algebra(backend):
    assert_close(jnp.linalg.eigvalsh(X), np.linalg.eigvalsh(X))
    assert_close(jnp.linalg.svd(X, compute_uv=False), np.linalg.svd(X)[1])
    assert_close(jnp.linalg.solve(X, X[0] + 1), np.linalg.solve(X, X[0] + 1))


def several_devices(backend):
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("i",))
    x = jax.device_put(np.arange(4, dtype="f4"), jax.NamedSharding(mesh, P("i")))
    seen = []

    def on_each(shard):
        jax.debug.callback(lambda own: seen.append(own.tolist()), shard)
        return jax.lax.psum(shard, "i")

    def double(whole):
        seen.append(whole.tolist())
        return np.asarray(whole) * 2

    @jax.jit
    def function(x):
        summed = jax.shard_map(on_each, mesh=mesh, in_specs=P("i"), out_specs=P())(x)
        return x + 1, summed, io_callback(double, x, x)

    results, _ = printed_by(function, x)
    assert [own.tolist() for own in results] == [[1, 2, 3, 4], [2, 4], [0, 2, 4, 6]]
    assert [own.sharding.spec for own in results[:2]] == [P("i"), P()]
    assert sorted(seen) == [[0, 1], [0, 1, 2, 3], [2, 3]]
    assert printed_by(jax.jit(lambda x: jax.debug.print("{}", x.sum())), x) == (None, ["6.0"])
    with jax.set_mesh(mesh):
        assert jax.jit(lambda: jnp.ones(2))().sharding.spec == P()
    moved = jax.device_put(jnp.ones(2), jax.devices()[1])
    assert (moved + 1).devices() == {jax.devices()[1]}


def unreduced_arrays(backend):
    a, b = np.arange(8, dtype="f4").reshape(2, 4), np.ones((4, 2), "f4")
    mesh = jax.make_mesh((2,), ("i",), (jax.sharding.AxisType.Explicit,))
    with jax.set_mesh(mesh):
        placed = jax.device_put(a, P(None, "i")), jax.device_put(b, P("i"))
        terms = jax.jit(lambda a, b: jnp.dot(a, b, out_sharding=P(unreduced={"i"})))(*placed)
        assert_close(sum(np.asarray(shard.data) for shard in terms.addressable_shards), a @ b)
        assert_close(jax.jit(lambda x: jax.sharding.reshard(x + x, P()))(terms), 2 * a @ b)


def narrowing(backend):
    with jax.enable_x64(), pytest.raises(xc.UnsupportedError, match="f64.*narrow=true"):
        jnp.sin(np.float64(1))
    for option in "narrow=true", "fallback=interpreter":
        with jax.enable_x64(), warnings.catch_warnings(action="ignore"):
            result = xlacore.jax.jit(jnp.sin, f"core:{option}")(np.float64(1))
            assert result.dtype == np.float64 and abs(result.item() - np.sin(1)) < 1e-7


def asynchrony(backend):
    double, x = jax.jit(lambda x: x * 2), jnp.array(X)
    double(x).block_until_ready()
    backend.is_open.clear()
    y = double(double(x))
    assert not y.is_ready()
    with pytest.raises(KeyboardInterrupt):
        interrupt_in(0.01)
        y.block_until_ready()
    backend.is_open.set()
    assert_close(y, X * 4)
    backend.is_broken = True
    for wait in jax.block_until_ready, np.asarray:
        with pytest.raises(RuntimeError, match=r"(?s)the card fell out.*in work"):
            wait(double(x))
    backend.is_broken = False


def interrupt_in(seconds):
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, seconds)


def interrupts(backend):
    step, x = jax.jit(lambda x: (x + 1, x * 2)), jnp.array(X)
    step(x)
    for _ in range(ROUNDS):
        start = time.monotonic()
        with pytest.raises(KeyboardInterrupt):
            interrupt_in(random.uniform(0.0005, 0.005))
            while time.monotonic() < start + 10:
                np.asarray(step(x)[0])
                step(X)[1].block_until_ready()
    assert_close(step(x)[0], X + 1)


def an_endless_run(backend):
    spin = jax.jit(lambda x: jax.lax.while_loop(lambda x: x >= 0, lambda x: x * 2, x))
    assert spin(-1.0) == -1
    for _ in range(ROUNDS):
        with pytest.raises(KeyboardInterrupt):
            interrupt_in(0.005)
            spin(0.0).block_until_ready()


def exceptions(backend):
    """JAX destroys these arrays while the exception is on its way."""
    x = jnp.array(X)
    for _ in range(ROUNDS):
        with pytest.raises(ZeroDivisionError):
            [x + 1, x * 2, 1 / 0]

    def dive():
        jnp.add(x, x)
        dive()

    with pytest.raises((RecursionError, RuntimeError, ValueError)):
        dive()
    assert_close(x + 1, X + 1)


def threads(backend):
    step = jax.jit(lambda x, y: x + y)

    def work(shared):
        total = step(shared, shared.block_until_ready())
        return np.asarray(step(total, shared))

    sys.setswitchinterval(1e-5)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for number in range(ROUNDS):
            for result in pool.map(work, [step(X, np.float32(number))] * 8):
                assert_close(result, (X + number) * 3)
    sys.setswitchinterval(0.005)


def memory(backend):
    step = jax.jit(lambda x, y: (x + y, y), donate_argnums=0)

    def growth(calls):
        x = jnp.array(X)
        for _ in range(calls):
            x = step(x, X)[0].block_until_ready()
        jax.jit(lambda x: x - calls)(x)
        jax.clear_caches()
        gc.collect()
        with open("/proc/self/statm") as status:  # noqa: PTH123
            return len(gc.get_objects()), int(status.read().split()[1]) * 4096

    before, after = growth(1000), growth(ROUNDS * 1000)
    assert after[0] - before[0] < 200 and after[1] - before[1] < 4e6, (before, after)


class SlowToFree:
    def __del__(self, sleep=time.sleep):
        sleep(0.3)


def exit_during_a_wait(backend):
    """JAX's waits take the GIL now and then, which must not happen while Python shuts down."""
    step = jax.jit(lambda x: x + 1)
    step(X).block_until_ready()
    backend.is_open.clear()
    sys.slow = SlowToFree()
    for wait in np.asarray, jax.block_until_ready:
        threading.Thread(target=until_exit, args=(wait, step(X)), daemon=True).start()
    time.sleep(0.05)


def until_exit(function, *arguments):
    try:
        function(*arguments)
    except RuntimeError as error:
        if "Python is exiting" not in str(error):
            raise


def exit_with_work_in_flight(backend):
    """This comes last. A daemon thread keeps on calling, and arrays outlive the interpreter."""
    step, has_begun = jax.jit(lambda x: x + 1), threading.Event()
    sys.kept = [step(X) for _ in range(20)]

    def work():
        while True:
            np.asarray(step(X))
            has_begun.set()

    if jax.default_backend() == "xlacore":  # on its own devices, JAX itself aborts on this
        threading.Thread(target=until_exit, args=(work,), daemon=True).start()
        has_begun.wait()
    else:  # XLA's threads are left in the middle of our kernels
        turn = jax.jit(lambda x: jnp.sort(x @ x))
        sys.kept.append(turn(np.zeros((512, 512), "f4")))
        for _ in range(8):
            sys.kept.append(turn(sys.kept[-1]))
    time.sleep(random.uniform(0, 0.002))


if __name__ == "__main__":
    chosen = xc.get_local_backend(sys.argv[1])
    xlacore.jax.use(chosen)
    for check in sys.argv[2:]:
        globals()[check](chosen)
