"""Train a small network with the batch split over processes.

With no argument, this starts two copies of itself on loopback, and compares the weights they reach
with those of one process that sees the whole batch.
"""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import xlacore as xc

STEPS, BATCH, RATE = 200, 64, 0.1


def training_step(rows: int) -> xc.Computation:
    """Take the weights and `rows` examples, and return the weights after one step of descent."""
    b = xc.ComputationBuilder("step")
    weights = b.ParameterWithShape(xc.Shape("(f32[4,16], f32[16,1])"))
    x = b.ParameterWithShape(xc.Shape(f"f32[{rows},4]"))
    y = b.ParameterWithShape(xc.Shape(f"f32[{rows},1]"))
    first, second = b.GetTupleElement(weights, 0), b.GetTupleElement(weights, 1)
    hidden = b.Tanh(x @ first)
    error = (hidden @ second - y) / BATCH
    first_gradient = b.Trans(x) @ (error @ b.Trans(second) * (1 - hidden * hidden))
    return b.Build(
        b.Tuple(
            first - RATE * b.CrossReplicaSum(first_gradient),
            second - RATE * b.CrossReplicaSum(b.Trans(hidden) @ error),
        )
    )


def train() -> np.ndarray:
    backend = xc.get_local_backend("cpu")  # joins the job that the environment describes, if any
    replicas = backend.device_count()
    options = xc.CompileOptions(num_replicas=replicas, donated_arguments=[0])
    step = training_step(BATCH // replicas).Compile(compile_options=options, backend=backend)

    rng = np.random.default_rng(0)
    x = rng.standard_normal((BATCH, 4), np.float32)
    y = np.sin(x.sum(axis=1, keepdims=True))
    shard = [backend.buffer_from_pyval(np.split(a, replicas)[backend.host_id()]) for a in (x, y)]
    initial = (rng.standard_normal(dims, np.float32) / 2 for dims in ((4, 16), (16, 1)))
    weights = backend.buffer_from_pyval(tuple(initial))
    for _ in range(STEPS):
        (weights,) = step.ExecuteOnLocalDevices([[weights, *shard]])
    return np.concatenate([matrix.ravel() for matrix in weights.to_py()])


def compare() -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    job = {"XLACORE_COORDINATOR": f"127.0.0.1:{port}", "XLACORE_PROCESS_COUNT": "2"}
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{rank}.npy") for rank in range(2)]
        ranks = [
            subprocess.Popen(
                [sys.executable, __file__, file],
                env={**os.environ, **job, "XLACORE_RANK": str(rank)},
            )
            for rank, file in enumerate(files)
        ]
        if any([rank.wait() for rank in ranks]):  # noqa: C419  (wait for both)
            sys.exit("a rank failed")
        alone = train()
        difference = max(np.abs(np.load(file) - alone).max() for file in files)
    print(f"largest difference from one process: {difference:.1e}")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        np.save(sys.argv[1], train())
    else:
        compare()
