"""Threads that build, compile, execute and delete at once. Run it in a process of its own."""

import collections
import concurrent.futures
import contextlib
import faulthandler
import itertools
import random
import sys
import time

import numpy as np

import xlacore as xc
from support import assert_same, build, compile_with

X = np.arange(64, dtype=np.float32).reshape(8, 8)


class Workshop:
    """Each job checks its results. What is on the shelves, any thread may use or destroy."""

    def __init__(self, name):
        self.name = name
        self.executables, self.buffers = {}, {}

    @property
    def backend(self):  # so that the threads also race to start it
        return xc.get_local_backend(self.name, device_count=2)

    def put(self, array, device=0):
        return self.backend.buffer_from_pyval(array, self.backend.devices()[device])

    def negation(self, **options):
        key = repr(options)
        if (executable := self.executables.get(key)) is None:
            program = build(lambda b, x: -x, X)
            executable = self.executables[key] = compile_with(program, self.backend, **options)
        return executable

    def shared(self, device=0):
        buffer = self.buffers.get(device)
        if buffer is None or buffer.is_deleted():
            buffer = self.buffers[device] = self.put(X, device)
        return buffer

    def own_program(self, rng):
        factor = rng.randrange(1000)
        program = build(lambda b, x: (x * factor, x @ x), X)
        if rng.random() < 0.3:
            program = xc.loads(program.GetStableHloText())
        executable, argument = program.Compile(backend=self.backend), self.put(X)
        result = executable.Execute([argument])
        argument.delete()
        executable.Delete()
        assert_same(result.to_py(), (X * factor, X @ X))

    def collective(self, rng):
        devices = rng.sample(self.backend.devices(), 2)
        program = build(lambda b, x: b.CrossReplicaSum(x), X)
        executable = self.backend.compile_for_devices(program, devices)
        for _ in range(10):
            results = executable.ExecuteOnLocalDevices([[self.put(X, d.id)] for d in devices])
            assert_same(rng.choice(results).to_py(), 2 * X)

    def python_call(self, rng):
        program = build(lambda b, x: b.CustomCall("double", [x], b.GetShape(x)), X)
        assert_same(program.Compile(backend=self.backend)(X), 2 * X)

    def feeds(self, rng):
        program = build(lambda b, x: x + b.GetTupleElement(b.Infeed(b.GetShape(x)), 0), X)
        executable = program.Compile(backend=self.backend)
        with losing_a_race():
            result = executable.Execute([self.shared()])
            executable.Delete()
            self.backend.devices()[0].TransferToInfeed(X)
            assert_same(result.to_py(), 2 * X)

    def share(self, rng):
        for _ in range(50):
            with losing_a_race():
                rng.choice(SHARED_USES)(self, rng)

    def execute_shared(self, rng):
        executable = self.negation(donated_arguments=[0] * rng.randrange(2))
        assert_same(executable.Execute([self.shared()]).to_py(), -X)

    def replicate_shared(self, rng):
        executable = self.negation(num_replicas=2, donated_arguments=[0] * rng.randrange(2))
        for result in executable.ExecuteOnLocalDevices([[self.shared(0)], [self.shared(1)]]):
            assert_same(result.to_py(), -X)

    def read_shared(self, rng):
        buffer = self.shared(rng.randrange(2))
        assert_same(rng.choice([xc.Buffer.to_py, np.from_dlpack])(buffer), X)
        assert_same(buffer.backend.make_tuple([buffer]).destructure()[0].to_py(), X)

    def delete_shared(self, rng):
        self.shared(rng.randrange(2)).delete()
        if rng.random() < 0.02 and (keys := list(self.executables)):
            if (executable := self.executables.pop(rng.choice(keys), None)) is not None:
                executable.Delete()


JOBS = (
    Workshop.own_program,
    Workshop.collective,
    Workshop.python_call,
    Workshop.feeds,
    Workshop.share,
)
SHARED_USES = (
    Workshop.execute_shared,
    Workshop.replicate_shared,
    Workshop.read_shared,
    Workshop.delete_shared,
)


@contextlib.contextmanager
def losing_a_race():
    try:
        yield
    except xc.ArgumentError as error:
        if "was deleted" not in str(error) and "was donated" not in str(error):
            raise


def stress(name, seconds, threads=8):
    """Return how often each job was done: at least once in each thread, however slow the machine."""
    faulthandler.enable()
    sys.setswitchinterval(1e-4)
    xc.register_custom_call_target("double", lambda x: 2 * x)
    workshop, deadline = Workshop(name), time.monotonic() + seconds

    def work(seed):
        rng, done = random.Random(seed), collections.Counter()
        for job in itertools.cycle(rng.sample(JOBS, len(JOBS))):
            if len(done) == len(JOBS) and time.monotonic() > deadline:
                break
            job(workshop, rng)
            done[job.__name__] += 1
        return done

    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(work, range(threads)), collections.Counter())
