"""Any sequence of uses and misuses of buffers and executables does what a plain model does."""

import contextlib
import copy
import dataclasses
import functools

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

import xlacore as xc
from support import build, compile_with

SQUARE, PAIR = "f32[2,2]", "(f32[2,2], f32[2,2])"
ARRAYS = st.builds(lambda n: np.arange(n, n + 4, dtype="f4").reshape(2, 2), st.integers(-9, 9))
ODD_ONES = st.sampled_from([np.ones((2, 2), "i4"), np.ones(4, "f4"), ()])  # as many bytes, or none
VALUES = st.one_of(ARRAYS, st.tuples(ARRAYS, ARRAYS), ODD_ONES)
PICKS, DEVICES = st.integers(0, 7), st.sampled_from([0, 0, 0, 1])


@dataclasses.dataclass(frozen=True)
class Program:
    emit: object
    compute: object
    parameters: tuple
    donated: tuple = ()
    result_layout: object = None


def swap(b, pair):
    return b.GetTupleElement(pair, 1), -b.GetTupleElement(pair, 0)


SUBTRACT = Program(lambda b, x, y: x - y, lambda x, y: x - y, (SQUARE, SQUARE))
SWAP = Program(swap, lambda pair: (pair[1], -pair[0]), (PAIR,))
IDENTITY = Program(lambda b, x: x, lambda x: x, (SQUARE,))
PLAIN = {"subtract": SUBTRACT, "swap": SWAP, "identity": IDENTITY}
PROGRAMS = {
    **PLAIN,
    **{f"{name}, donating": dataclasses.replace(p, donated=(0,)) for name, p in PLAIN.items()},
    "twice": Program(lambda b, x: (x, x), lambda x: (x, x), (SQUARE,)),
    "column-major": dataclasses.replace(IDENTITY, result_layout=xc.Shape("f32[2,2]{0,1}")),
}


@dataclasses.dataclass(eq=False)
class Memory:
    array: np.ndarray
    is_donated: bool = False


@dataclasses.dataclass
class Model:
    """Deleting ends one buffer. Donating ends all that have its memory."""

    buffer: xc.Buffer
    tree: object
    device: int
    was_deleted: bool = False

    @property
    def is_gone(self):
        return self.was_deleted or any(memory.is_donated for memory in flat(self.tree))

    @property
    def value(self):
        return mapped(lambda memory: memory.array, self.tree)

    def has_shape(self, text):
        return xc.shape_from_pyval(self.value) == xc.Shape(text)


def mapped(function, tree):
    return tuple(mapped(function, t) for t in tree) if isinstance(tree, tuple) else function(tree)


def flat(tree):
    return [leaf for t in tree for leaf in flat(t)] if isinstance(tree, tuple) else [tree]


def refused_if(condition, kind=xc.ArgumentError):
    return pytest.raises(kind) if condition else contextlib.nullcontext()


def compiled(backend, name):
    p = PROGRAMS[name]
    options = {"donated_arguments": p.donated, "result_layout": p.result_layout}
    return compile_with(build(p.emit, *p.parameters), backend, **options)


compiled_once = functools.cache(compiled)


class Machine(RuleBasedStateMachine):
    def __init__(self, backend):
        super().__init__()
        self.backend, self.devices = backend, backend.devices()
        self.models, self.exports = [], []
        self.executables, self.deleted = {}, set()

    def pick(self, index, suits=lambda model: True):
        """Recent buffers come first, so that steps build on each other."""
        models = list(filter(suits, self.models)) or self.models
        return models[-1 - index % len(models)]

    def note(self, buffer, value, device):
        self.models.append(Model(buffer, mapped(Memory, value), device))

    @initialize(x=ARRAYS, y=ARRAYS)
    def begin(self, x, y):
        for value in (x, y, (y, x)):
            self.put(value, 0, False)

    @rule(value=VALUES, device=DEVICES, lend=st.booleans())
    def put(self, value, device, lend):
        source = mapped(np.copy, value)
        buffer = self.backend.buffer_from_pyval(source, self.devices[device], force_copy=not lend)
        self.note(buffer, value, device)
        if lend:
            self.exports.append((source, value))
        else:
            mapped(lambda array: array.fill(99), source)

    @rule(picks=st.lists(PICKS, min_size=1, max_size=2))
    def make_tuple(self, picks):
        parts = list(map(self.pick, picks))
        is_mixed = len({part.device for part in parts}) > 1
        with refused_if(is_mixed or any(part.is_gone for part in parts)):
            buffer = self.backend.make_tuple([part.buffer for part in parts])
            self.models.append(Model(buffer, tuple(p.tree for p in parts), parts[0].device))

    @rule(pick=PICKS, any_kind=st.booleans())
    def destructure(self, pick, any_kind):
        model = self.pick(pick, lambda model: any_kind or isinstance(model.tree, tuple))
        with refused_if(model.is_gone or not isinstance(model.tree, tuple)):
            for buffer, tree in zip(model.buffer.destructure(), model.tree, strict=True):
                self.models.append(Model(buffer, tree, model.device))

    @rule(name=st.sampled_from(list(PROGRAMS)), picks=st.tuples(PICKS, PICKS))
    def execute(self, name, picks):
        def fitting(pick, shape):
            return self.pick(pick, lambda m: m.has_shape(shape) and not (m.is_gone or m.device))

        self.run(name, list(map(fitting, picks, PROGRAMS[name].parameters)))

    @rule(name=st.sampled_from(list(PROGRAMS)), picks=st.lists(PICKS, max_size=3))
    def execute_on_anything(self, name, picks):
        self.run(name, list(map(self.pick, picks)))

    def run(self, name, arguments):
        program = PROGRAMS[name]
        memories = [memory for model in arguments for memory in flat(model.tree)]
        donated = flat(arguments[0].tree) if program.donated and arguments else []
        is_wrong = (
            name in self.deleted
            or len(arguments) != len(program.parameters)
            or not all(map(Model.has_shape, arguments, program.parameters))
            or any(model.is_gone or model.device for model in arguments)
            or any(memories.count(memory) > 1 for memory in donated)
        )
        executable = self.executables.get(name) or compiled_once(self.backend, name)
        with refused_if(is_wrong):
            result = executable.Execute([model.buffer for model in arguments])
            self.note(result, program.compute(*(model.value for model in arguments)), 0)
            for memory in donated:
                memory.is_donated = True

    @rule(pick=PICKS)
    def share(self, pick):
        model = self.pick(pick)
        with refused_if(model.is_gone):
            self.models.append(Model(copy.copy(model.buffer), model.tree, model.device))

    @rule(pick=PICKS, device=DEVICES)
    def copy_to_device(self, pick, device):
        model = self.pick(pick)
        with refused_if(model.is_gone):
            self.note(model.buffer.copy_to_device(self.devices[device]), model.value, device)

    @rule(pick=PICKS, and_back=st.booleans())
    def export(self, pick, and_back):
        model = self.pick(pick)
        is_tuple = isinstance(model.tree, tuple)
        with refused_if(is_tuple or model.is_gone, BufferError if is_tuple else xc.ArgumentError):
            self.exports.append((np.from_dlpack(model.buffer), model.value))
            if and_back:
                self.note(self.backend.buffer_from_dlpack(model.buffer), model.value, 0)

    @rule(pick=PICKS)
    def delete(self, pick):
        model = self.pick(pick)
        model.buffer.delete()
        model.was_deleted = True

    @rule(name=st.sampled_from(list(PROGRAMS)), picks=st.tuples(PICKS, PICKS))
    def run_and_delete_an_executable(self, name, picks):
        if not self.executables:  # one is enough, as compiling takes most of the time
            self.executables[name] = compiled(self.backend, name)
        ((name, executable),) = self.executables.items()
        self.execute(name, picks)
        executable.Delete()
        self.deleted.add(name)

    @invariant()
    def everything_holds_what_the_model_does(self):
        for model in self.models:
            assert model.buffer.is_deleted() == model.is_gone
            assert model.buffer.device() is self.devices[model.device]
            with refused_if(model.is_gone):
                model.buffer.block_host_until_ready()
            with refused_if(model.is_gone):
                assert listed(model.buffer.to_py()) == listed(model.value)
        for seen, expected in self.exports:
            assert listed(seen) == listed(expected)


def listed(value):
    return mapped(lambda array: (array.dtype, array.tolist()), value)


@pytest.mark.parametrize("name", ["cpu", "interpreter"])
@pytest.mark.parametrize("examples", [25, pytest.param(150, marks=pytest.mark.slow)])
def test_buffers_and_executables_follow_the_model(name, examples):
    backend = xc.get_local_backend(name, device_count=2)
    run_state_machine_as_test(
        lambda: Machine(backend), settings=settings(max_examples=examples, stateful_step_count=30)
    )
