"""The one way of taking over another library's functions, and of giving them back.

A function in Python keeps its identity and gets other code. So it makes no difference who has imported it already, or
under what name. A compiled function is replaced in its module, where its callers look it up.
"""

import functools
import inspect
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FunctionType
from typing import Any, NamedTuple

from . import _imports, _report
from ._switch import State, Switch

SMALL = "the array is small"


class Declined(Exception):
    """The call is one for the library itself, for this reason. Nothing has been written yet."""


def require(condition: Any, reason: str = "ndpool does not match it for these arguments") -> None:
    if not condition:
        raise Declined(reason)


class Library(NamedTuple):
    name: str
    # The first and the last release whose insides are known.
    oldest: tuple[int, int]
    newest: tuple[int, int]

    def objection(self) -> str | None:
        version = getattr(sys.modules[self.name], "__version__", "")
        release = tuple(int(number) for number in re.findall(r"\d+", version)[:2])
        return None if self.oldest <= release <= self.newest else f"ndpool does not know its version {version}"


class Target(NamedTuple):
    """A function to take over."""

    library: Library
    # A watched module, and the attributes that lead from there to the function.
    module: str
    path: str
    # What users call it.
    label: str
    # It takes the same arguments, and may raise `Declined`.
    ours: Callable[..., Any]
    # The label of a call, where one function serves many.
    label_of: Callable[..., str] | None = None


# Whether ndpool is at work on a call. What it asks of the library meanwhile is the library's own.
_is_serving = ContextVar("is_serving", default=False)
# For the report: the seconds on ndpool so far within a call that was declined.
_within_declined: ContextVar[list[float] | None] = ContextVar("within_declined", default=None)


@contextmanager
def as_they_were() -> Iterator[None]:
    """Within this block, no call is taken over."""
    before = _is_serving.set(True)
    try:
        yield
    finally:
        _is_serving.reset(before)


def serve(label: str, ours: Callable[[], Any], theirs: Callable[[], Any]) -> Any:
    """Runs a call on ndpool if it can, and else on the library."""
    if _is_serving.get():
        return theirs()
    report, start, before = _report.current, time.perf_counter(), _is_serving.set(True)
    try:
        result, reason = ours(), None
    except Declined as declined:
        result, reason = None, str(declined)
    finally:
        _is_serving.reset(before)
    if report is None:
        return result if reason is None else theirs()
    outer = _within_declined.get()
    if reason is None:
        report.add(label, None, seconds := time.perf_counter() - start)
        if outer is not None:
            outer.append(seconds)
        return result
    if outer is not None:
        return theirs()
    inner: list[float] = []
    token = _within_declined.set(inner)
    try:
        return theirs()
    finally:
        _within_declined.reset(token)
        report.add(label, reason, time.perf_counter() - start - sum(inner))


def _dispatcher(target: Target, original: Callable[..., Any]) -> Callable[..., Any]:
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        label = target.label_of(*args, **kwargs) if target.label_of and _report.current else target.label
        return serve(label, lambda: target.ours(*args, **kwargs), lambda: original(*args, **kwargs))

    return dispatch


def _trampoline(*args: Any, _dispatch: Any, **kwargs: Any) -> Any:
    # This code runs with the library's globals, so what it calls must come as a default.
    return _dispatch(*args, **kwargs)


class Takeover(Switch):
    """A switch for some functions, whose modules may be imported before it is thrown or after."""

    def __init__(self, targets: Iterable[Target]) -> None:
        super().__init__(self._follow)
        self._targets = list(targets)
        # How to give back each function that has been taken.
        self._undoing: dict[Target, Callable[[], None]] = {}

    def _follow(self, state: State) -> None:
        if state:
            _imports.after_each_import(self._catch_up)
            for target in self._targets:
                if target not in self._undoing and (module := _imports.imported(target.module)):
                    self._take(target, module)
        for target, undo in [] if state else list(self._undoing.items()):
            undo()
            del self._undoing[target]

    def _catch_up(self) -> None:
        with self.lock:
            self._follow(self.state)

    def _take(self, target: Target, module: Any) -> None:
        *way, name = target.path.split(".")
        owner = functools.reduce(lambda outer, inner: getattr(outer, inner, None), way, module)
        found, objection = getattr(owner, name, None), target.library.objection()
        if objection or found is None:
            if _report.current:
                about = target.library.name if objection else target.label
                _report.current.left_alone[about] = objection or "it is not where ndpool expects it"
            return
        function = inspect.unwrap(found)
        if not isinstance(function, FunctionType) or function.__closure__:
            self._undoing[target] = lambda: setattr(owner, name, found)
            setattr(owner, name, _dispatcher(target, found))
            return
        original = FunctionType(function.__code__, function.__globals__, name, function.__defaults__)
        original.__kwdefaults__ = function.__kwdefaults__

        def undo() -> None:
            function.__code__, function.__kwdefaults__ = original.__code__, original.__kwdefaults__
            vars(function).pop("__signature__", None)

        self._undoing[target] = undo
        vars(function)["__signature__"] = inspect.signature(function)
        function.__kwdefaults__ = {**(original.__kwdefaults__ or {}), "_dispatch": _dispatcher(target, original)}
        function.__code__ = _trampoline.__code__.replace(co_name=name)
