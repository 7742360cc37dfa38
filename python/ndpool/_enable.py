"""All the switches at once."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager

from . import _imports
from ._switch import State, Switch
from ._types import NanPolicy

# ndpool's package for each library. scikit-image and `scipy.signal` import `scipy.ndimage`.
_PACKAGES = {"scipy.ndimage": "ndpool.ndimage", "xarray": "ndpool.xarray", "torch": "ndpool.torch"}
# The switches that have been thrown from here, with their states before that.
_thrown: dict[Switch, State] = {}


def state_for(nan_policy: NanPolicy | None) -> State:
    if nan_policy not in (None, "propagate", "omit"):
        raise ValueError(f'nan_policy is {nan_policy!r}, but must be "propagate" or "omit"')
    return nan_policy or True


def _change(state: State) -> None:
    for own, before in _thrown.items():
        own.set(state or before)
    if not state:
        _thrown.clear()


_switch = Switch(_change)


def _switches() -> Iterator[Switch]:
    """Those of the libraries that have been imported. No lock may be held here, since imports wait for each other."""
    for library, package in _PACKAGES.items():
        if _imports.imported(library) and not _imports.is_under_way(package):
            importlib.import_module(library)
            yield importlib.import_module(f"{package}._override").switch


def _throw(again: bool = False) -> None:
    """Throws the switches that have not been thrown yet, or `again` all."""
    for own in _switches() if _switch.state else []:
        with _switch.lock:
            if _switch.state and (again or own not in _thrown):
                _thrown.setdefault(own, own.state)
                own.set(_switch.state)


def enable(*, nan_policy: NanPolicy | None = None) -> None:
    """Make SciPy, scikit-image, xarray and PyTorch pool on ndpool, in the whole process.

    It imports none of them, and takes each over when it is imported. `python -m ndpool script.py` does this for a
    program that is not edited at all.

    Args:
        nan_policy: As for `ndpool.ndimage.enable`. By default SciPy's results keep every bit.
    """
    _imports.after_each_import(_throw)
    _switch.set(state_for(nan_policy))
    _throw(again=True)


def disable() -> None:
    """Give all those libraries their own code back, whichever switch has taken it over."""
    _switch.set(False)
    for own in list(Switch.all):
        own.set(False)


def is_enabled() -> bool:
    """Whether `enable()` is in force."""
    return bool(_switch.state)


@contextmanager
def enabled(*, nan_policy: NanPolicy | None = None) -> Iterator[None]:
    """`enable()` within a `with` block. When the last open block ends, things are as they were before the first."""
    _imports.after_each_import(_throw)
    with _switch.block(state_for(nan_policy)):
        _throw(again=True)
        yield
