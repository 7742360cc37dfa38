"""Bad input gets an error that names its cause, and `out` is left untouched."""

import re

import numpy as np
import pytest

import ndpool

X = np.ones((1, 2, 4, 6), np.float32)
ZEROS = np.zeros(X.shape, int)


@pytest.mark.parametrize(
    ("function", "args", "error", "words"),
    [
        ("max_pool2d", {"kernel_size": 5}, ValueError, "kernel_size 5 with dilation 1 spans 5 cells, but axis 2"),
        ("max_pool2d", {"kernel_size": -2}, ValueError, "kernel_size is -2"),
        ("max_pool2d", {"kernel_size": 2**70}, ValueError, "kernel_size is 1180591620717411303424"),
        ("max_pool2d", {"kernel_size": 2.0}, TypeError, "kernel_size must be an integer, not 2.0"),
        ("max_pool2d", {"kernel_size": "2"}, TypeError, "kernel_size must be an integer"),
        ("max_pool2d", {"kernel_size": {2, 3}}, TypeError, "kernel_size must be an integer"),
        ("max_pool2d", {"kernel_size": 2, "dilation": True}, TypeError, "dilation must be an integer, not True"),
        ("max_pool2d", {"kernel_size": 2, "ceil_mode": "no"}, TypeError, "ceil_mode must be True or False"),
        ("max_pool2d", {"kernel_size": 2, "padding": "full"}, ValueError, 'padding is "full"'),
        ("max_pool2d", {"kernel_size": 2, "padding": (0, 1, 0, 1)}, ValueError, "padding has 4 entries"),
        ("max_pool2d", {"kernel_size": 2, "padding": [(0, 1, 0)]}, ValueError, "(before, after) pair"),
        ("max_pool1d", {"kernel_size": 2}, ValueError, "input has shape [1, 2, 4, 6], but 1-D pooling takes 2 axes"),
        ("avg_pool2d", {"kernel_size": 2, "divisor_override": 0}, ValueError, "divisor_override is 0"),
        ("avg_pool2d", {"kernel_size": 1}, ValueError, "out has shape [1, 2, 2, 3], but the result has [1, 2, 4, 6]"),
        ("lp_pool2d", {"norm_type": -1, "kernel_size": 2}, ValueError, "norm_type) is -1"),
        ("pool", {"op": "avg", "kernel_size": 2}, ValueError, 'op is "avg", but must be one of'),
        ("pool", {"op": "max"}, TypeError, "give kernel_size or output_size"),
        ("pool", {"op": "max", "kernel_size": 2, "output_size": 2}, TypeError, "not both"),
        ("pool", {"op": "max", "kernel_size": 2}, ValueError, "axes must say which axes to pool"),
        ("pool", {"op": "max", "kernel_size": 2, "axes": (2, 3), "p": 2}, TypeError, "p is an option of lp and gem"),
        ("pool", {"op": "max", "kernel_size": 2, "axes": (2, 3), "seed": 2}, TypeError, "seed is an option of"),
        ("pool", {"op": "sum", "kernel_size": 2, "axes": (2, 3), "dtype": int}, TypeError, "not int64"),
        ("pool", {"op": "sum", "kernel_size": 2, "axes": (2, 3), "dtype": float}, TypeError, "out has dtype float32"),
        ("pool", {"op": "sum", "kernel_size": 2, "axes": 3, "return_indices": True}, TypeError, "return_indices is"),
        ("learnable_pool2d", {"weights": np.ones((3, 2, 2))}, ValueError, "weights has shape [3, 2, 2]"),
        ("learnable_pool2d", {"weights": np.ones(4)}, ValueError, "weights has shape [4]"),
        ("stochastic_pool2d", {"kernel_size": 2, "seed": -1}, ValueError, "seed is -1"),
        ("fractional_max_pool2d", {"kernel_size": 2}, ValueError, "give output_size or output_ratio"),
        ("fractional_max_pool2d", {"kernel_size": 2, "output_ratio": 1.5}, ValueError, "output_ratio is 1.5"),
        ("fractional_max_pool2d", {"kernel_size": 2, "output_size": 2, "_random_samples": X}, ValueError, "[1, 2, 2]"),
        ("max_unpool2d", {"indices": ZEROS + 6, "kernel_size": 1, "output_size": (2, 3)}, ValueError, "holds 6"),
        ("max_unpool2d", {"indices": X, "kernel_size": 2}, TypeError, "indices has dtype float32"),
        ("max_unpool2d", {"indices": ZEROS[0], "kernel_size": 2}, ValueError, "indices has shape [2, 4, 6]"),
        ("spatial_pyramid_pool2d", {"levels": []}, ValueError, "levels is []"),
    ],
)
def test_bad_arguments(function, args, error, words):
    out = np.full((1, 2, 2, 3), 7, np.float32)
    with pytest.raises(error, match=re.escape(words)):
        getattr(ndpool, function)(X, **args, out=out)
    assert (out == 7).all()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ndpool.max_pool2d(X.astype(complex), 2), TypeError, "the input has dtype complex128"),
        (lambda: ndpool.max_pool2d(None, 2), TypeError, "the input has dtype object"),
        (lambda: ndpool.max_pool2d(X[:, :, :0], 2), ValueError, "axis 2 is empty"),
        (lambda: ndpool.max_pool2d(X, 1, out=np.broadcast_to(X, X.shape)), ValueError, "out is read-only"),
        (lambda: ndpool.max_pool2d(X, 1, out=[]), TypeError, "out must be a NumPy array, not list"),
        (lambda: ndpool.adaptive_max_pool2d(X, 2**27), MemoryError, "allocate"),
        (lambda: ndpool.adaptive_max_pool2d(X, 2**40), ValueError, "more cells than can be addressed"),
        (lambda: ndpool.set_num_threads(0), ValueError, "the number of threads is 0"),
        (lambda: ndpool.vjp(ndpool.max_pool2d, ZEROS, 2), TypeError, "gradients are for floats"),
        (lambda: ndpool.vjp(np.sum, X), TypeError, "only through ndpool's functions"),
        (lambda: ndpool.vjp(ndpool.max_pool2d, X, 2)[1](X), ValueError, "the gradient has shape [1, 2, 4, 6]"),
        (lambda: ndpool.vjp(ndpool.max_pool2d, X, 1)[1](X, wrt="p"), TypeError, "only gem has a gradient of p"),
        (lambda: ndpool.vjp(ndpool.max_pool2d, X, 1)[1](X, wrt="q"), ValueError, 'wrt is "q"'),
    ],
)
def test_bad_arrays(call, error, words):
    with pytest.raises(error, match=re.escape(words)):
        call()
