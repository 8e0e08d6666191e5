"""The step of `decoding` in PyTorch and in ONNX Runtime, for a `PeerProcess`."""

import tempfile
from pathlib import Path

import torch
from torch.nn import functional
from torch_peers import from_onnx, from_torch

SHARED_HEADS, FEATURES = 3, 64


class Linear(torch.nn.Module):
    def __init__(self, matrix, dtype, keeps_bytes):
        super().__init__()
        numbers, scales = (None if x is None else torch.from_numpy(x) for x in matrix)
        if scales is not None and not keeps_bytes:
            numbers, scales = numbers * scales[:, None], None
        self.register_buffer("numbers", numbers.to(dtype if scales is None else torch.int8))
        self.register_buffer("scales", scales)

    def forward(self, x):
        if self.numbers.dtype == torch.int8:
            return torch.ops.aten._weight_int8pack_mm(x, self.numbers, self.scales.to(x.dtype))
        return functional.linear(x, self.numbers)


class Step(torch.nn.Module):
    def __init__(self, keys, values, table, layers, dtype, keeps_bytes=False):
        super().__init__()
        self.dtype, self.table = dtype, Linear(table, dtype, keeps_bytes)
        self.cache = [[torch.from_numpy(x).to(dtype) for x in own] for own in (keys, values)]
        self.layers = torch.nn.ModuleList(
            torch.nn.ModuleList(Linear(own, dtype, keeps_bytes) for own in layer)
            for layer in layers
        )

    def forward(self, x):
        def norm(x):
            return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-5)

        x = x.to(self.dtype)
        for key, value, (q, k, v, out, gate, up, down) in zip(
            *self.cache, self.layers, strict=True
        ):
            normed = norm(x)
            query = q(normed).reshape(SHARED_HEADS, -1, FEATURES)
            key = torch.cat([key, k(normed).reshape(SHARED_HEADS, 1, FEATURES)], 1)
            value = torch.cat([value, v(normed).reshape(SHARED_HEADS, 1, FEATURES)], 1)
            shares = torch.softmax(query @ key.transpose(1, 2) / FEATURES**0.5, -1)
            x = x + out((shares @ value).reshape(1, -1))
            normed = norm(x)
            x = x + down(functional.silu(gate(normed)) * up(normed))
        return self.table(norm(x)).float()


def with_torch(name, arguments):
    """PyTorch's product with 8-bit weights is quickest in bf16."""
    dtype = torch.float32 if name == "float32" else torch.bfloat16
    step = Step(*arguments[1:], dtype, keeps_bytes=True)
    return from_torch(torch.inference_mode()(step), arguments[:1])


def with_onnx(name, arguments):
    """ONNX Runtime has no product in bf16. Its 8-bit one rounds the other operand to 8 bits too."""
    if name == "bfloat16":
        return None
    step = Step(*arguments[1:], torch.float32)
    return from_onnx(step, arguments[:1], _quantized if name == "int8" else bytes)


def _quantized(saved):
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    with tempfile.TemporaryDirectory() as folder:
        quantize_dynamic(onnx.load_from_string(saved), path := Path(folder, "step.onnx"))
        return path.read_bytes()
