"""ndpool for PyTorch: `enable()` for existing models, and every operator as a function and a module.

The functions are those of `ndpool`, on tensors and with autograd.

Examples:
    >>> import torch
    >>> import ndpool.torch
    >>> x = torch.tensor([[[1.0, 5.0], [4.0, 2.0]]], requires_grad=True)
    >>> ndpool.torch.max_pool2d(x, 2).sum().backward()
    >>> x.grad.tolist()
    [[[0.0, 1.0], [0.0, 0.0]]]
    >>> with ndpool.torch.enabled():  # PyTorch's own functions and modules now run on ndpool
    ...     torch.nn.AvgPool2d(2)(x).item()
    3.0
"""

from .._help import shorten_signatures as _shorten_signatures
from . import _stored  # noqa: F401
from ._functions import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    fractional_max_pool2d,
    fractional_max_pool3d,
    global_pool,
    learnable_pool2d,
    lp_pool1d,
    lp_pool2d,
    lp_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    max_unpool1d,
    max_unpool2d,
    max_unpool3d,
    pool,
    spatial_pyramid_pool2d,
    stochastic_pool2d,
)
from ._modules import (
    AdaptiveAvgPool1d,
    AdaptiveAvgPool2d,
    AdaptiveAvgPool3d,
    AdaptiveMaxPool1d,
    AdaptiveMaxPool2d,
    AdaptiveMaxPool3d,
    AvgPool1d,
    AvgPool2d,
    AvgPool3d,
    FractionalMaxPool2d,
    FractionalMaxPool3d,
    LPPool1d,
    LPPool2d,
    LPPool3d,
    MaxPool1d,
    MaxPool2d,
    MaxPool3d,
    MaxUnpool1d,
    MaxUnpool2d,
    MaxUnpool3d,
)
from ._more_modules import GeM, LearnablePool2d, SpatialPyramidPool2d, StochasticPool2d
from ._override import disable, enable, enabled, is_enabled
from ._pyramid import pyramid
from ._regions import RoIAlign, RoIPool, roi_align, roi_pool

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "FractionalMaxPool2d",
    "FractionalMaxPool3d",
    "GeM",
    "LPPool1d",
    "LPPool2d",
    "LPPool3d",
    "LearnablePool2d",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "MaxUnpool1d",
    "MaxUnpool2d",
    "MaxUnpool3d",
    "RoIAlign",
    "RoIPool",
    "SpatialPyramidPool2d",
    "StochasticPool2d",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "disable",
    "enable",
    "enabled",
    "fractional_max_pool2d",
    "fractional_max_pool3d",
    "global_pool",
    "is_enabled",
    "learnable_pool2d",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
    "pool",
    "pyramid",
    "roi_align",
    "roi_pool",
    "spatial_pyramid_pool2d",
    "stochastic_pool2d",
]

_shorten_signatures(globals())

# Pickles name the public module, so that they outlive any change to the private ones.
for _name in __all__:
    globals()[_name].__module__ = __name__
