"""Small cases that other libraries have got wrong."""

import builtins
import tomllib
from pathlib import Path

import numpy as np
import pytest

import ndpool

CASES = tomllib.loads(Path(__file__).with_name("pitfalls.toml").read_text())


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_pitfall(case):
    dtype = case.get("dtype", "float32")
    x = np.full(case["shape"], case["fill"], dtype) if "fill" in case else np.array(case["input"], dtype)
    function = getattr(ndpool, case["call"])
    if "error" in case:
        with pytest.raises(getattr(builtins, case["error"])):
            function(x, **case["args"])
        return

    result = function(x, **case["args"])
    if "indices" in case:
        result, indices = result
        np.testing.assert_array_equal(indices, np.array(case["indices"]), strict=True)
    np.testing.assert_allclose(result, np.array(case["result"], dtype), rtol=1e-5, strict=True)
    if "gradient" in case:
        _, pullback = ndpool.vjp(function, x, **case["args"])
        np.testing.assert_allclose(pullback(np.ones_like(result)), case["gradient"], rtol=1e-5)
