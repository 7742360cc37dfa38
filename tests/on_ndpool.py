"""A pytest plugin that runs another library's tests under `enable()`, and fails unless ndpool served their calls."""

import os

import ndpool
import ndpool.ndimage
import ndpool.xarray
from ndpool import _report
from ndpool.ndimage import _filters, _others, _rank

THRESHOLDS = [
    (ndpool.ndimage._override, "SMALLEST"),
    (ndpool.xarray._override, "SMALLEST"),
    (_filters, "FEWEST_LINES"),
    (_others, "SMALLEST_BLOCKED"),
    (_rank, "SMALLEST"),
]


def served(report):
    return {function for function, reason in report.tallies if reason is None}


def pytest_configure():
    for module, name in THRESHOLDS:
        setattr(module, name, 0)
    _report.current = _report.Report()
    ndpool.enable()


def pytest_sessionfinish(session):
    if missing := set(os.environ["EXPECTED"].split(",")) - served(_report.current):
        print(f"\nndpool never served {missing}")
        session.exitstatus = 1
