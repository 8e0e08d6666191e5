"""The special forms of each op: the classes of its operands and attributes, named once.

A compiler or a kernel library takes its shortcuts for such forms, and its faults live there. The
suite covers the combinations of the classes, and the fuzzer draws them at random.
"""

from xlacore.conformance._forms import (
    _elementwise,
    _indexing,
    _movement,
    _numerical,
    _products,
    _reductions,
)
from xlacore.conformance._forms._covering import Covering
from xlacore.conformance._forms._elementwise import DOMAINS, ELEMENTWISE, shortcuts, takes
from xlacore.conformance._forms._form import FORMS, Form, Scope
from xlacore.conformance._forms._roles import NOT_FINITE, STYLES, sprinkled
