"""Finding softmax, the norms, GELU and attention among plain ops."""

from xlacore.passes._simplify._fused._recognition import recognize_fused_ops
from xlacore.passes._simplify._fused._rows import is_softmax
