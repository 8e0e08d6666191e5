"""Op definitions, one module for each family. Importing one registers its ops."""

from xlacore.ir._ops import (  # noqa: F401
    collectives,
    control,
    dynamic,
    elementwise,
    indexing,
    linalg,
    products,
    rearranging,
    reductions,
    sources,
)
