"""Choosing the classes of one form after another, so that few forms cover their combinations."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

Class = tuple[str, Hashable]
"""What is chosen and how, such as ``("padding", "negative")``."""

_WORTH = 2**36 // np.arange(1, 2**12, dtype=np.int64) ** 3
"""By how often a combination was had. One form may hide a fault, so a repeat is worth a little."""
_PAIR_WEIGHT = 3


class Covering:
    """Counts how often each pair and each triple of classes was had.

    A form offers only the classes that suit its earlier choices, so nothing lists constraints.
    """

    def __init__(self) -> None:
        # By a class and two earlier ones. The number 0 stands for none, which makes it a pair.
        self._counts = np.zeros((1, 1, 1), np.uint16)
        self._numbers: dict[Class, int] = {}

    def choose(self, chosen: Mapping[str, Any], name: str, options: Sequence[Any]) -> Any:
        """Return the first of `options` that adds the most to the classes already `chosen`."""
        earlier = np.array([0] * _PAIR_WEIGHT + [self._number(own) for own in chosen.items()])
        rows = [self._number((name, option)) for option in options]
        if len(self._numbers) >= len(self._counts):
            self._counts = np.pad(self._counts, (0, len(self._numbers) - len(self._counts) + 32))
        size, counts = len(self._counts), self._counts.reshape(-1)
        places = np.add.outer(
            np.array(rows) * size**2, np.add.outer(earlier * size, earlier).ravel()
        )
        best = int(_WORTH.take(counts[places], mode="clip").sum(1).argmax())
        counts[places[best]] += 1
        return options[best]

    def _number(self, own: Class) -> int:
        return self._numbers.setdefault(own, len(self._numbers) + 1)
