"""Threads for calls that run under another library's scheduler."""

from collections.abc import Iterator
from contextlib import contextmanager

from ._native import override_threads


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Gives the calls of this thread alone that many threads, whatever `set_num_threads` says."""
    before = override_threads(count)
    try:
        yield
    finally:
        override_threads(before)
