"""Tells the switches when a library has been imported, so that they need not import it themselves."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_WATCHED = {
    "scipy.ndimage", "scipy.signal", "skimage.filters.rank", "skimage.measure.block", "torch", "xarray",
    "xarray.computation.rolling", "ndpool.ndimage", "ndpool.torch", "ndpool.xarray",
}  # fmt: skip
_listeners: dict[Callable[[], None], None] = {}
_under_way: set[str] = set()


def after_each_import(listener: Callable[[], None]) -> None:
    """Has `listener` called whenever a watched module has been imported, from now on."""
    _listeners[listener] = None
    # It stays there: taking it out could make another thread's import skip a finder.
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def is_under_way(name: str) -> bool:
    return name in _under_way


def imported(name: str) -> ModuleType | None:
    """A watched module, if it is all there."""
    assert name in _WATCHED
    return None if is_under_way(name) else sys.modules.get(name)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _WATCHED:
            return None
        others = (finder for finder in list(sys.meta_path) if finder is not _Finder and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec)  # type: ignore[assignment]
        return spec


class _Loader:
    """Stands in for a module's loader until that runs."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        _under_way.add(self._spec.name)
        try:
            self._loader.exec_module(module)
        finally:
            _under_way.discard(self._spec.name)
        for listener in list(_listeners):
            listener()
