"""Arrays under Dask's `array.query-planning`, which are expressions. ndpool works on their graphs."""

from typing import Any

from dask.array.core import Array as Lazy
from dask.core import flatten
from dask.utils import key_split


def as_graph(array: Any) -> Lazy:
    if isinstance(array, Lazy):
        return array
    array = array.optimize()
    return Lazy(array.__dask_graph__(), array.name, array.chunks, meta=array._meta)


def like(source: Any, array: Lazy) -> Any:
    """The array as an expression, if `source` is one."""
    if isinstance(source, Lazy):
        return array
    # Dask has no public way from a graph to an expression but this one, by which `persist` makes its result.
    from_graph, _ = source.__dask_postpersist__()
    return from_graph(
        array.dask, array._meta, array.chunks, list(flatten(array.__dask_keys__())), key_split(array.name)
    )
