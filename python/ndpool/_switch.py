"""The state behind `enable()`, `disable()` and `enabled()`."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Switch:
    """Calls `change` with each new state. Any thread may use it, and blocks may overlap in any order.

    If a change fails or is interrupted, the switch is off. So `change(False)` must undo any part of `change(True)`, and
    be fit to run twice.
    """

    def __init__(self, change: Callable[[bool], None]) -> None:
        self.is_on = False
        self._change, self._lock = change, threading.RLock()
        # The open blocks, and the state before the first of them.
        self._blocks, self._before = 0, False

    def set(self, on: bool) -> None:
        with self._lock:
            if on == self.is_on:
                return
            try:
                self._change(on)
                self.is_on = on
            except BaseException:
                self.is_on = False
                self._change(False)
                raise

    @contextmanager
    def block(self) -> Iterator[None]:
        """On until the last open block ends."""
        with self._lock:
            before = self._before if self._blocks else self.is_on
            self.set(True)
            self._blocks, self._before = self._blocks + 1, before
        try:
            yield
        finally:
            with self._lock:
                self._blocks -= 1
                if not self._blocks:
                    self.set(self._before)
