"""Standard modules that our libraries import at once, for uses that a watch does not have."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType


class _Postponed(ModuleType):
    def __getattr__(self, name: str) -> object:
        _withdraw(self)
        return getattr(import_module(self.__name__), name)


def _withdraw(module: _Postponed) -> None:
    if sys.modules.get(module.__name__) is module:
        del sys.modules[module.__name__]


@contextmanager
def postponing(*names: str) -> Iterator[None]:
    """Whatever imports one of these within the block loads it at its first use. Later imports are as ever."""
    modules = {name: _Postponed(name) for name in names if name not in sys.modules}
    sys.modules.update(modules)
    try:
        yield
    finally:
        for module in modules.values():
            _withdraw(module)
