"""Small programs as text, for the tests of reading."""

import numpy as np

READABLE = ["stablehlo", "bytecode", "portable", "hlo", "proto"]
V = "tensor<2xf32>"
X = np.float32([1, -2])


def main(body, parameters=f"%x: {V}", result=V, name="main"):
    return f"func.func @{name}({parameters}) -> {result} {{\n{body}\n  return %r : {result}\n}}\n"


DOUBLE = main(f"  %r = stablehlo.add %x, %x : {V}")
DOUBLE_HLO = "HloModule m\nENTRY e {\n  x = f32[2] parameter(0)\n  ROOT r = f32[2] add(x, x)\n}\n"
