"""How each of ATen's ops is written in the IR, in a file for each family."""

from xlacore.torch._ops import (
    convolutions,
    elementwise,
    fused,
    indexing,
    linalg,
    movement,
    pools,
    products,
    random,
    recurrent,
    reductions,
    sampling,
)
from xlacore.torch._ops._call import F32, IGNORED, S32, S64, Call, Draw, Program, lowering_of
from xlacore.torch._ops._decompositions import decompositions
