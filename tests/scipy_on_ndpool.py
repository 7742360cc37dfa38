"""A pytest plugin that runs SciPy's own tests under `enable()`, and fails unless ndpool served their calls."""

from collections import Counter

import ndpool.ndimage
from ndpool.ndimage import _arguments, _filters, _override

served = Counter()


def counted(name, function):
    def call(*args, **kwargs):
        result = function(*args, **kwargs)
        served[name] += 1
        return result

    call.__wrapped__ = function
    return call


def pytest_configure():
    _override.SMALLEST = _filters.FEWEST_LINES = 0
    _arguments.FUNCTIONS.update({name: counted(name, function) for name, function in _arguments.FUNCTIONS.items()})
    ndpool.ndimage.enable()


def pytest_sessionfinish(session):
    print(f"\nserved by ndpool: {dict(served)}")
    if served.keys() != _arguments.FUNCTIONS.keys():
        session.exitstatus = 1
