"""From the ops of a program to the nodes of a kernel, and back to a call in their place."""

from xlacore_cpu._kernels.fusion._anchor import Anchor, Operand
from xlacore_cpu._kernels.fusion._calls import (
    Output,
    arrays_read,
    is_large,
    is_reduced_product,
    put_in,
    replaces_fusions,
    stores_more_than_xla,
)
from xlacore_cpu._kernels.fusion._expressions import constant, reduction, with_start
from xlacore_cpu._kernels.fusion._formula import Formula
from xlacore_cpu._kernels.fusion._graph import Graph, bytes_of, commutative_reducer
from xlacore_cpu._kernels.fusion._group import Group
from xlacore_cpu._kernels.fusion._reading import Reader, is_stored
