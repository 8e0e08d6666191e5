"""A backend for any PJRT client that jaxlib can drive."""

from xlacore._jaxlib._loader import jaxlib_version
from xlacore.pjrt._backend import PjrtBackend

__all__ = ["PjrtBackend", "jaxlib_version"]
