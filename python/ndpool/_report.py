"""Counts the calls that ndpool has taken over, and those that it has left to their library."""

import threading
from collections import defaultdict
from dataclasses import dataclass


@dataclass
class Tally:
    calls: int = 0
    seconds: float = 0.0


class Report:
    def __init__(self) -> None:
        # By function, and by the reason for leaving its calls, which is `None` for those that ran on ndpool.
        self.tallies: defaultdict[tuple[str, str | None], Tally] = defaultdict(Tally)
        # The libraries and functions that were not taken over at all, with the reason.
        self.left_alone: dict[str, str] = {}
        self._lock = threading.Lock()

    def add(self, function: str, reason: str | None, seconds: float) -> None:
        with self._lock:
            tally = self.tallies[function, reason]
            tally.calls += 1
            tally.seconds += seconds

    def __str__(self) -> str:
        with self._lock:
            rows = sorted(self.tallies.items(), key=lambda row: (row[0][1] is not None, -row[1].seconds))
        width = max((len(function) for (function, _), _ in rows), default=0)
        lines = [f"{'function':{width}}    calls   seconds  where"]
        for (function, reason), tally in rows:
            where = "ndpool" if reason is None else f"left to the library: {reason}"
            lines.append(f"{function:{width}} {tally.calls:8} {tally.seconds:9.3f}  {where}")
        if not rows:
            lines = ["ndpool: this process called no function that ndpool covers"]
        return "\n".join(lines + [f"{name} was left alone: {reason}" for name, reason in self.left_alone.items()])


# The report that is being made, if one is.
current: Report | None = None
