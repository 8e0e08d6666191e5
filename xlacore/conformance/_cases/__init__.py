"""The suite, one module for each family of cases."""

import functools

from xlacore.conformance._case import Case
from xlacore.conformance._cases import (
    collectives,
    control,
    elementwise,
    numerical,
    runtime,
    structural,
)


@functools.cache
def all_cases() -> dict[str, Case]:
    """Return every case by its id. Listing them builds no program."""
    families = (elementwise, structural, control, numerical, collectives, runtime)
    return {case.id: case for family in families for case in family.cases()}
