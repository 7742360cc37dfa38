"""The state behind `enable()`, `disable()` and `enabled()`."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ClassVar

# `False` is off. A switch that is on may have a setting in place of `True`.
State = bool | str


class Switch:
    """Calls `change` with each new state. Any thread may use it, and blocks may overlap in any order.

    If a change fails or is interrupted, the switch is off. So `change(False)` must undo any part of another change, and
    be fit to run twice.
    """

    all: ClassVar[list["Switch"]] = []

    def __init__(self, change: Callable[[State], None]) -> None:
        self.state: State = False
        self.lock = threading.RLock()
        self._change = change
        # The state that each open block asked for, and that before the first of them.
        self._blocks: dict[object, State] = {}
        self._before: State = False
        self.all.append(self)

    def set(self, state: State) -> None:
        with self.lock:
            if state == self.state:
                return
            try:
                self._change(state)
                self.state = state
            except BaseException:
                self.state = False
                self._change(False)
                raise

    @contextmanager
    def block(self, state: State = True) -> Iterator[None]:
        """On until the last open block ends, with the setting of the latest."""
        key = object()
        with self.lock:
            before = self._before if self._blocks else self.state
            self.set(state)
            self._blocks[key], self._before = state, before
        try:
            yield
        finally:
            with self.lock:
                del self._blocks[key]
                self.set(self.state and [*self._blocks.values()][-1] if self._blocks else self._before)
