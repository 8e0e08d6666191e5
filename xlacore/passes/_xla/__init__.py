"""One small pass for each known fault of XLA. Each leaves other programs untouched."""

from xlacore.passes._rewrite import Pass
from xlacore.passes._xla import collectives


def xla_fixes() -> tuple[Pass, ...]:
    """Return the passes that the installed jaxlib needs, in the order to run them."""
    return (
        collectives.gather_for_missing_collectives,
        collectives.widen_packed_collectives,
    )
