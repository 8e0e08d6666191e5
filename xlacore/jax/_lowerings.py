"""The primitives that JAX lowers only for the platforms that it knows."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from jax._src.interpreters import mlir

from xlacore.jax._plugin import PLATFORM
from xlacore.passes import use_lapack
from xlacore.runtime import Backend

_CHECKS_THE_PLATFORM = "pure_callback", "io_callback"


class _RulesOfTheCpu(Mapping[Any, Any]):
    """Lends the CPU's rule where there is no general one. Libraries add rules at any time."""

    def __init__(self, backend: Backend) -> None:
        # The general rules are very large programs that were made for TPUs, or do not pivot.
        self._by_lapack = {"svd"}
        if use_lapack in backend.passes:
            self._by_lapack |= {"lu", "tridiagonal_solve"}
        elif backend.decompose:
            self._by_lapack |= {"lu"}

    def __getitem__(self, primitive: Any) -> Any:
        if primitive.name in _CHECKS_THE_PLATFORM:
            entry = mlir._lowerings[primitive]
        elif primitive in mlir._lowerings and primitive.name not in self._by_lapack:
            raise KeyError(primitive)
        else:
            entry = mlir._platform_specific_lowerings["cpu"][primitive]

        def rule(context: Any, *args: Any, **params: Any) -> Any:
            on_cpu = context.module_context.replace(platforms=("cpu",), backend=None)
            inner = context.replace(module_context=on_cpu, platforms=None)
            results = entry.rule(inner, *args, **params)
            context.tokens_out = inner.tokens_out
            return results

        return dataclasses.replace(entry, rule=rule)

    def __iter__(self) -> Iterator[Any]:
        known = *mlir._lowerings, *mlir._platform_specific_lowerings["cpu"]
        return (primitive for primitive in dict.fromkeys(known) if primitive in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def register_lowerings(backend: Backend) -> None:
    rules = mlir._platform_specific_lowerings
    rules[PLATFORM] = collections.ChainMap(rules[PLATFORM], _RulesOfTheCpu(backend))  # type: ignore[arg-type]
    mlir._platforms_with_donation.append(PLATFORM)
