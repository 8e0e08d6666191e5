import numpy as np
import pytest

import xlacore as xc
from support import assert_same, build, compile_with, reducer

EVERYONE, PAIRS = [[0, 1, 2, 3]], [[3, 0], [1, 2]]
ADD = reducer(lambda b, x, y: x + y)
INPUTS = np.random.default_rng(0).integers(-5, 6, (4, 4, 8)).astype(np.float32)

# name: (how to build it from the groups and their size, what member i of a group gets)
COLLECTIVES = {
    "sum": (lambda b, x, g, n: b.CrossReplicaSum(x, g), lambda xs, i: xs.sum(0)),
    "max": (
        lambda b, x, g, n: b.AllReduce(x, reducer(lambda b, x, y: b.Max(x, y)), g),
        lambda xs, i: xs.max(0),
    ),
    "any reducer": (
        lambda b, x, g, n: b.AllReduce(x, reducer(lambda b, x, y: x + y + x * y), g),
        lambda xs, i: (xs + 1).prod(0) - 1,
    ),
    "gather": (lambda b, x, g, n: b.AllGather(x, 1, n, g), lambda xs, i: np.hstack(xs)),
    "scatter": (
        lambda b, x, g, n: b.ReduceScatter(x, ADD, 1, n, g),
        lambda xs, i: np.hsplit(xs.sum(0), len(xs))[i],
    ),
    "scatter min": (
        lambda b, x, g, n: b.ReduceScatter(x, reducer(lambda b, x, y: b.Min(x, y)), 1, n, g),
        lambda xs, i: np.hsplit(xs.min(0), len(xs))[i],
    ),
    "all to all": (
        lambda b, x, g, n: b.AllToAll(x, 0, 1, g or EVERYONE),
        lambda xs, i: np.hstack([np.vsplit(x, len(xs))[i] for x in xs]),
    ),
    "broadcast": (lambda b, x, g, n: b.CollectiveBroadcast(x, g), lambda xs, i: xs[0]),
    "permute": (
        lambda b, x, g, n: b.CollectivePermute(
            x, [(group[i - 1], group[i]) for group in g or EVERYONE for i in range(n)]
        ),
        lambda xs, i: xs[i - 1],
    ),
}


def on_replicas(backend, function, inputs=INPUTS):
    executable = compile_with(build(function, inputs[0]), backend, num_replicas=len(inputs))
    return np.array(xc.execute_with_python_values_replicated(executable, [[x] for x in inputs]))


def expected_for(name, groups, inputs=INPUTS):
    by_replica = {
        replica: COLLECTIVES[name][1](inputs[group], i)
        for group in groups or EVERYONE
        for i, replica in enumerate(group)
    }
    return np.array([by_replica[replica] for replica in range(4)])


@pytest.mark.parametrize("groups", [None, PAIRS], ids=["all", "pairs"])
@pytest.mark.parametrize("name", COLLECTIVES)
def test_each_collective(four_devices, name, groups):
    actual = on_replicas(
        four_devices, lambda b, x: COLLECTIVES[name][0](b, x, groups, 2 if groups else 4)
    )
    assert_same(actual, expected_for(name, groups))


@pytest.mark.parametrize("groups", [None, PAIRS], ids=["all", "pairs"])
@pytest.mark.parametrize("name", COLLECTIVES)
def test_each_collective_in_a_loop(four_devices, name, groups):
    expected = sum(expected_for(name, groups, INPUTS + turn) for turn in range(3))
    state = (np.float32(0), INPUTS[0], expected[0])

    def step(b, state):
        turn, x, total = (b.GetTupleElement(state, i) for i in range(3))
        return turn + 1, x, total + COLLECTIVES[name][0](b, x + turn, groups, 2 if groups else 4)

    def loop(b, x):
        start = b.Tuple(b.ConstantF32Scalar(0), x, b.Constant(np.zeros_like(expected[0])))
        condition = build(lambda b, state: b.GetTupleElement(state, 0) < 3, state)
        return b.GetTupleElement(b.While(condition, build(step, state), start), 2)

    assert_same(on_replicas(four_devices, loop), expected)


@pytest.mark.parametrize("name", ["sum", "any reducer"])
def test_groups_of_unequal_size(four_devices, name):
    groups = [[2], [0, 3, 1]]
    actual = on_replicas(four_devices, lambda b, x: COLLECTIVES[name][0](b, x, groups, None))
    assert_same(actual, expected_for(name, groups))


def test_a_replica_that_is_left_out_gets_zeros(four_devices):
    nothing = np.zeros_like(INPUTS[0])
    actual = on_replicas(four_devices, lambda b, x: b.CollectivePermute(x, [(0, 2)]))
    assert_same(actual, np.array([nothing, nothing, INPUTS[0], nothing]))
    group = xc.ReplicaGroup([3, 1])
    actual = on_replicas(four_devices, lambda b, x: b.CollectiveBroadcast(x, [group]))
    assert_same(actual, np.array([nothing, INPUTS[3], nothing, INPUTS[3]]))


def test_a_maximum_keeps_nan(four_devices):
    inputs = np.where(np.eye(4), np.nan, 1).astype(np.float32)
    actual = on_replicas(four_devices, lambda b, x: COLLECTIVES["max"][0](b, x, None, 4), inputs)
    assert np.isnan(actual).all()


@pytest.mark.parametrize("dtype", ["uint2", "int4", "bool", "bfloat16", "complex64"])
@pytest.mark.parametrize("name", ["sum", "gather", "all to all", "permute", "broadcast"])
def test_collectives_of_other_dtypes(four_devices, name, dtype):
    inputs = (INPUTS > 3).astype(np.int8)
    actual = on_replicas(
        four_devices, lambda b, x: COLLECTIVES[name][0](b, x, PAIRS, 2), inputs.astype(dtype)
    )
    assert_same(actual, expected_for(name, PAIRS, inputs).astype(dtype))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda b, x: b.CrossReplicaSum(x, [[0, 1], [1, 2]]), "repeat a member"),
        (lambda b, x: b.CrossReplicaSum(x, [[0, 1, 2, 3], []]), "must not be empty"),
        (lambda b, x: b.CrossReplicaSum(x, [[0, 1, 2, 3, -1]]), "negative id"),
        (lambda b, x: b.CrossReplicaSum(x, [[0, 1]]), "each of the 4 replicas once"),
        (lambda b, x: b.CrossReplicaSum(x, [[0, 1], [2, 4]]), "each of the replicas once"),
        (lambda b, x: b.AllGather(x, 0, 2), "each of the 4 replicas once"),
        (lambda b, x: b.AllGather(x, 0, 4, PAIRS), "shard_count must be the size"),
        (lambda b, x: b.AllToAll(x, 0, 1), "each of the 4 replicas once"),
        (lambda b, x: b.AllToAll(x, 0, 1, [[0], [1, 2, 3]]), "same size"),
        (lambda b, x: b.ReduceScatter(x, ADD, 0, 3), "3 equal parts"),
        (lambda b, x: b.CollectivePermute(x, [(0, 1), (2, 1)]), "repeat a source or a target"),
        (lambda b, x: b.CollectivePermute(x, [(0, 4)]), "names 4, but there are 4"),
    ],
)
def test_bad_groups_are_refused(four_devices, function, cause):
    with pytest.raises(xc.XlaError, match=cause):
        on_replicas(four_devices, function)


@pytest.mark.parametrize(
    ("others", "state"),
    [
        (lambda b, x: x, "interpreter:1 has finished"),
        (
            lambda b, x: b.CollectiveBroadcast(x),
            "interpreter:1 waits in <stablehlo.collective_broad",
        ),
    ],
)
def test_the_interpreter_reports_collectives_that_do_not_match(others, state):
    first, rest = build(lambda b, x: b.CrossReplicaSum(x), INPUTS[0]), build(others, INPUTS[0])
    with pytest.raises(xc.ExecutionError, match=f"interpreter:0 waits in .*all_reduce.*{state}"):
        on_replicas(
            "interpreter:device_count=4",
            lambda b, x: b.Conditional(b.Eq(b.ReplicaId(), 0), x, first, x, rest),
        )
