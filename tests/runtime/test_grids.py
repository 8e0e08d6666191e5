import numpy as np
import pytest

import xlacore as xc
from support import assert_same, build, compile_with

X = np.arange(4, dtype=np.float32)
WHO = build(lambda b: (b.ReplicaId(), b.PartitionId()))


def test_devices_and_default_assignments(four_devices):
    devices = four_devices.devices()
    assert [(d.id, d.host_id) for d in devices] == [(0, 0), (1, 0), (2, 0), (3, 0)]
    assert four_devices.local_devices() == devices
    assert (four_devices.local_device_count(), four_devices.host_id()) == (4, 0)
    assert str(devices[1]) == f"{four_devices.platform}:1"
    assert four_devices.get_default_device_assignment(3) == devices[:3]
    assert four_devices.get_default_device_assignment(2, 2) == [devices[:2], devices[2:]]


@pytest.mark.parametrize("by_ids", [True, False])
def test_each_device_gets_its_place_in_the_assignment(four_devices, by_ids):
    d, ids = four_devices.devices(), xc.DeviceAssignment.create(np.array([[3, 0], [1, 2]]))
    grid = ids if by_ids else [[d[3], d[0]], [d[1], d[2]]]
    executable = compile_with(WHO, four_devices, device_assignment=grid)
    assert (executable.num_replicas(), executable.num_partitions()) == (2, 2)
    assert executable.device_assignment() == ids
    assert executable.local_devices() == [d[3], d[0], d[1], d[2]]
    results = executable.ExecuteOnLocalDevices([[]] * 4)
    assert [result.device() for result in results] == executable.local_devices()
    places = [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert [r.to_py() for r in results] == executable.local_logical_device_ids() == places


def test_replicas_take_their_own_arguments(four_devices):
    devices = four_devices.devices()[:1:-1]
    executable = four_devices.compile_for_devices(build(lambda b, x: x * 2, X), devices)
    buffers = [[four_devices.buffer_from_pyval(X + d.id, d)] for d in devices]
    for result, device in zip(executable.ExecutePerReplica(buffers), devices, strict=True):
        assert_same(result.to_py(), (X + device.id) * 2)
    assert_same(
        tuple(xc.execute_with_python_values_replicated(executable, [[X], [-X]])), (2 * X, -2 * X)
    )


def test_one_device_other_than_the_first(four_devices):
    last = four_devices.devices()[3]
    executable = four_devices.compile_for_devices(build(lambda b, x: -x, X), [last])
    assert executable.Execute([four_devices.buffer_from_pyval(X, last)]).device() is last
    assert_same(executable(X), -X)


def test_the_wrong_way_to_run_a_grid_names_the_right_one(four_devices):
    executable = compile_with(WHO, four_devices, num_replicas=2, num_partitions=2)
    for call, remedy in [
        (lambda: executable.Execute([]), "use ExecuteOnLocalDevices"),
        (lambda: executable.ExecutePerReplica([[]] * 4), "use ExecuteOnLocalDevices"),
        (executable, "execute_with_python_values_replicated"),
        (lambda: executable.ExecuteOnLocalDevices([[]] * 3), "4 local devices, but got 3"),
        (lambda: xc.execute_with_python_values_replicated(executable, [[]]), "2 local replicas"),
        (lambda: xc.execute_with_python_values(executable, [], "cpu"), "was compiled for"),
    ]:
        with pytest.raises(xc.ArgumentError, match=remedy):
            call()


def test_bad_assignments_are_refused(four_devices):
    d, foreign = four_devices.devices(), xc.get_local_backend("cpu").devices()[0]
    for options, cause in [
        ({"device_assignment": [[d[0], d[1]], [d[2]]]}, "full rectangle"),
        ({"device_assignment": []}, "full rectangle"),
        ({"device_assignment": [[d[0]], [d[0]]]}, "repeats a device"),
        ({"device_assignment": [[d[1]], [foreign]]}, "belongs to 'cpu'"),
        ({"device_assignment": [[0]]}, "must be a Device"),
        ({"device_assignment": xc.DeviceAssignment.create([[4]])}, "names device 4"),
        ({"device_assignment": [[d[0]], [d[1]]], "num_replicas": 1}, "num_replicas says 1"),
        ({"num_replicas": 3, "num_partitions": 2}, "need 6 devices.*device_count=6"),
        ({"num_replicas": 0}, "at least 1"),
    ]:
        with pytest.raises(xc.XlaError, match=cause):
            compile_with(WHO, four_devices, **options)
