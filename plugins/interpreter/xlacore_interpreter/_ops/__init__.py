"""The NumPy evaluation of each op, one module for each family. Importing one registers it."""

from xlacore_interpreter._ops import (  # noqa: F401
    bits,
    collectives,
    control,
    custom_calls,
    dynamic,
    elementwise,
    indexing,
    linalg,
    products,
    random,
    rearranging,
    reductions,
    sorting,
)
