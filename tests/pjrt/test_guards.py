"""Mistakes that crash or hang plain XLA. Each runs in a process of its own."""

import pytest

from support import run_python

SETUP = """
import pytest
backend = xc.get_local_backend("cpu", device_count=2)
devices, x = backend.devices(), np.arange(8, dtype="f4")
total = build(lambda b, x: b.CrossReplicaSum(x), x)
both = compile_with(total, backend, num_replicas=2)
first, second = (backend.buffer_from_pyval(x, device) for device in devices)
def refused(cause):
    return pytest.raises(xc.XlaError, match=cause)
"""

# Makes XLA abort after 2 s of waiting in a collective, where it would take a minute.
IMPATIENT = " ".join(
    f"--xla_cpu_collective_call_{stage}_timeout_seconds=1" for stage in ("warn_stuck", "terminate")
)

SHARDY = """
sdy.mesh @mesh = <["x"=2]>
func.func @main(%a: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}) -> tensor<8xf32> {
  %0 = stablehlo.negate %a {mhlo.sharding = "{devices=[2]1,0}"} : tensor<8xf32>
  %1 = sdy.sharding_constraint %0 <@mesh, [{"x"}]> : tensor<8xf32>
  return %1 : tensor<8xf32>
}"""

MISTAKES = {
    "wrong arguments on several devices": """
with refused("takes 1 arguments"):
    both.ExecuteOnLocalDevices([[first], []])
with refused(r"but is f32\\[4\\]"):
    both.ExecuteOnLocalDevices([[first], [backend.buffer_from_pyval(x[:4], devices[1])]])
with refused("is on cpu:1"):
    both.ExecuteOnLocalDevices([[second], [first]])
second.delete()
with refused("was deleted"):
    both.ExecuteOnLocalDevices([[first], [second]])
""",
    "using a deleted buffer": """
first.delete()
for use in (first.block_host_until_ready, first.__copy__, lambda: first.copy_to_device(devices[1])):
    with refused("was deleted"):
        use()
""",
    "a donated shard used again": """
donating = compile_with(total, backend, num_replicas=2, donated_arguments=[0])
holder = backend.make_tuple([second])
results = donating.ExecuteOnLocalDevices([[first], holder.destructure()])
with refused("donated"):
    both.ExecuteOnLocalDevices([[results[0]], [second]])
assert_same(results[1].to_py(), 2 * x)
""",
    "an assignment that disagrees with the grid": """
with refused("in dispute"):
    compile_with(total, backend, num_replicas=2, device_assignment=[devices])
""",
    "a tiled result with several replicas": """
halves = xc.OpSharding(xc.OpSharding.Type.OTHER, [2], [0, 1])
program = build(lambda b, x: (b.SetSharding(halves), -x)[1], x)
grid = compile_with(program, "cpu:device_count=4", num_replicas=2, num_partitions=2)
assert_same(xc.execute_with_python_values_replicated(grid, [[x], [x]])[1], -x)
""",
    "Shardy mixed with GSPMD": f"""
assert_same(compile_with(xc.loads({SHARDY!r}), backend, num_partitions=2)(x), -x)
""",
    "a file that calls a callback which is not there": """
text = '''func.func @main() -> tensor<f32> {
  %0 = stablehlo.custom_call @xla_ffi_python_cpu_callback()
    {api_version = 4 : i32, backend_config = {index = 3 : ui64}} : () -> tensor<f32>
  return %0 : tensor<f32> }'''
with refused("Python callback"):
    xc.loads(text).Compile(backend=backend)()
""",
    "one replica is never fed while the other waits in a collective": """
step = build(lambda b, x: b.CrossReplicaSum(b.GetTupleElement(b.Infeed(b.GetShape(x)), 0)), x)
forever = build(lambda b, x: b.ConstantPredScalar(True), x)
loop = build(lambda b, x: b.While(forever, step, x), x)
starved = compile_with(loop, backend, num_replicas=2, infeed_timeout=0.3)
for _ in range(3):
    devices[0].TransferToInfeed(x)
with refused("nothing reached the infeed of cpu:1"):
    starved.ExecuteOnLocalDevices([[first], [second]])[0].to_py()
assert_same(both.ExecuteOnLocalDevices([[first], [second]])[0].to_py(), 2 * x)
""",
    "a replica is late for a collective": """
import time
fed = build(lambda b: b.CrossReplicaSum(b.GetTupleElement(b.Infeed(xc.Shape("f32[8]")), 0)))
with refused("set it in XLA_FLAGS"):
    compile_with(fed, backend, xla_options={"xla_cpu_collective_timeout_seconds": 1})
results = compile_with(fed, backend, num_replicas=2).ExecuteOnLocalDevices([[], []])
for device in devices:
    device.TransferToInfeed(x)
    time.sleep(3 * (device.id == 0))
assert_same(results[0].to_py(), 2 * x)
""",
    "exit while an infeed waits": """
import time
waiting = build(lambda b: b.Infeed(xc.Shape("f32[]"))).Compile(backend=backend).Execute([])
time.sleep(0.2)
""",
    "use after fork": """
import os, warnings
warnings.simplefilter("ignore")
if (child := os.fork()) == 0:
    for use in (first.to_py, lambda: total.Compile(backend=backend), xc.get_local_backend):
        with refused("spawn"):
            use()
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
""",
    "what XLA cannot hold": """
with refused("element type f6e2m3fn"):
    build(lambda b: b.Constant(np.ones(2, "float6_e2m3fn"))).Compile(backend=backend)
with refused("too large"):
    build(lambda b: b.Iota("s32", 2**36)).Compile(backend=backend)
""",
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_the_process_survives(mistake):
    code = f"{SETUP}{MISTAKES[mistake]}\nprint('alive')"
    assert run_python(code, timeout=50, XLA_FLAGS=IMPATIENT) == "alive\n"
