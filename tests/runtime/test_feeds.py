import importlib

import numpy as np
import pytest

import xlacore as xc
from support import assert_same, build, compile_with

VECTOR = xc.Shape("f32[2]")
X = np.float32([1, 2])


@pytest.fixture(params=["cpu", "interpreter"])
def fresh(request):
    """A backend of its own, so that no other test's values are in its queues."""
    module = importlib.import_module(f"xlacore_{request.param}")
    return module.xlacore_create_backend({"device_count": 2})


def relay(b, change, shape=VECTOR, token=None):
    fed = b.Infeed(shape, token)
    return b.Outfeed(change(b.GetTupleElement(fed, 0)), b.GetTupleElement(fed, 1))


@pytest.mark.parametrize("feed_first", [True, False])
def test_a_value_goes_through_whenever_it_is_fed(fresh, feed_first):
    value = (X, (np.ones((2, 1), xc.bfloat16), np.bool_(True)))
    shape, device = xc.shape_from_pyval(value), fresh.devices()[0]
    executable = build(lambda b: relay(b, lambda v: v, shape)).Compile(backend=fresh)
    if feed_first:
        xc.transfer_to_infeed(value, device)
    token = executable.Execute([])
    if not feed_first:
        xc.transfer_to_infeed(value, device)
    assert_same(xc.transfer_from_outfeed(shape, device), value)
    assert token.to_py() is None


def test_a_loop_converses_with_the_host_in_order(fresh):
    def step(b, state):
        token = relay(b, lambda v: v * 2, token=b.GetTupleElement(state, 1))
        return b.GetTupleElement(state, 0) + 1, token

    state = "(s32[], token[])"
    condition, body = build(lambda b, s: b.GetTupleElement(s, 0) < 5, state), build(step, state)
    loop = build(
        lambda b: b.While(condition, body, b.Tuple(b.ConstantS32Scalar(0), b.CreateToken()))
    )
    result, device, value = loop.Compile(backend=fresh).Execute([]), fresh.devices()[0], X
    for _ in range(5):
        device.TransferToInfeed(value)
        value = device.TransferFromOutfeed(VECTOR)
    assert_same(value, X * 32)
    assert result.to_py() == (5, None)


def test_runs_chain_on_a_result_that_waits_for_its_feed(fresh):
    take = build(lambda b: b.GetTupleElement(b.Infeed(VECTOR), 0)).Compile(backend=fresh)
    add = build(lambda b, x, y: x - y, X, X).Compile(backend=fresh)
    first, second = take.Execute([]), take.Execute([])
    difference = add.Execute([first, second])
    first.delete()
    take.Delete()
    sent = X * 5
    for value in (sent, X):
        fresh.devices()[0].TransferToInfeed(value)
    sent[:] = 0
    assert_same(difference.to_py(), X * 4)


def test_each_device_has_its_own_queues(fresh):
    program = build(lambda b: (relay(b, lambda v: v + b.CrossReplicaSum(v)), ())[1])
    results = compile_with(program, fresh, num_replicas=2).ExecuteOnLocalDevices([[], []])
    for device in fresh.devices()[::-1]:
        device.TransferToInfeed(X * 10**device.id)
    assert [result.to_py() for result in results] == [(), ()]
    for device in fresh.devices():
        assert_same(device.TransferFromOutfeed(VECTOR, timeout=0), X * (11 + 10**device.id))


def test_waits_end_with_the_cause(fresh):
    device = fresh.devices()[0]
    with pytest.raises(xc.ExecutionError, match="nothing reached the outfeed .* within 0.01 s"):
        device.TransferFromOutfeed(VECTOR, timeout=0.01)
    executable = compile_with(build(lambda b: relay(b, abs)), fresh, infeed_timeout=0.01)
    result = executable.Execute([])
    with pytest.raises(xc.ExecutionError, match="the run failed: nothing reached the infeed"):
        device.TransferFromOutfeed(VECTOR)
    with pytest.raises(xc.ExecutionError, match="nothing reached the infeed"):
        result.block_host_until_ready()
    device.TransferToInfeed(-X)
    executable()
    assert_same(device.TransferFromOutfeed(VECTOR), X)


def test_a_value_of_the_wrong_shape_stays_in_its_queue(fresh):
    device, wide = fresh.devices()[0], xc.Shape("f64[2]")
    device.TransferToInfeed(np.float64([1, 2]))
    with pytest.raises(xc.ArgumentError, match=r"holds \(f64\[2\]\), but \(f32\[2\]\)"):
        build(lambda b: relay(b, abs)).Compile(backend=fresh)()
    build(lambda b: relay(b, abs, wide)).Compile(backend=fresh)()
    with pytest.raises(xc.ArgumentError, match="stays in the queue"):
        device.TransferFromOutfeed(VECTOR)
    assert_same(device.TransferFromOutfeed(wide), np.float64([1, 2]))


def test_transfers_with_the_host_use_the_feeds(fresh):
    text = """func.func @main(%t: !stablehlo.token) -> !stablehlo.token {
      %x, %u = "stablehlo.recv"(%t) {channel_handle = #stablehlo.channel_handle<handle = 1, type = 3>, is_host_transfer = true} : (!stablehlo.token) -> (tensor<2xf32>, !stablehlo.token)
      %v = "stablehlo.send"(%x, %u) {channel_handle = #stablehlo.channel_handle<handle = 2, type = 2>, is_host_transfer = true} : (tensor<2xf32>, !stablehlo.token) -> !stablehlo.token
      return %v : !stablehlo.token }"""
    fresh.devices()[0].TransferToInfeed(X)
    xc.loads(text).Compile(backend=fresh)(None)
    assert_same(fresh.devices()[0].TransferFromOutfeed(VECTOR), X)
