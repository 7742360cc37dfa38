"""Lazy pooling of Dask arrays. It is imported only once one is met, so Dask is not needed otherwise."""

from .pool import lazy_pool
from .pyramid import lazy_pyramid
from .request import check_chunks, stored_fill_value

__all__ = ["check_chunks", "lazy_pool", "lazy_pyramid", "stored_fill_value"]
