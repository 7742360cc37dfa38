"""Pooling layers on NumPy arrays, with `forward` and `backward`, named as in `torch.nn`.

Examples:
    >>> import numpy as np
    >>> from ndpool import nn
    >>> layer = nn.MaxPool1d(2)
    >>> layer(np.array([[1.0, 5.0, 4.0, 2.0]])).tolist()
    [[5.0, 4.0]]
    >>> layer.backward(np.array([[10.0, 20.0]])).tolist()
    [[0.0, 10.0, 20.0, 0.0]]
"""

from .._help import shorten_signatures as _shorten_signatures
from ._layer import Layer
from ._more import GeM, LearnablePool2d, Pool, SpatialPyramidPool2d, StochasticPool2d
from ._named import (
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
from ._sequential import Sequential
from ._shapes import Flatten, Reshape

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
    "Flatten",
    "FractionalMaxPool2d",
    "FractionalMaxPool3d",
    "GeM",
    "LPPool1d",
    "LPPool2d",
    "LPPool3d",
    "Layer",
    "LearnablePool2d",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "MaxUnpool1d",
    "MaxUnpool2d",
    "MaxUnpool3d",
    "Pool",
    "Reshape",
    "Sequential",
    "SpatialPyramidPool2d",
    "StochasticPool2d",
]

_shorten_signatures(globals())

# Pickles name a class by its module, and only this one is sure to stay.
for _name in __all__:
    globals()[_name].__module__ = __name__
