//! The offsets of windows that span some time or distance.

use crate::arguments::{Object, choice};
use crate::raise;
use ndpool::raw::write_rolling_offsets;
use ndpool::{Closed, Coordinate};
use numpy::prelude::*;
use numpy::{PyArray2, PyReadonlyArray1};
use pyo3::prelude::*;

/// For contiguous `coordinates` of int64, uint64 or float64, and a `span` that their type holds.
#[pyfunction]
pub fn rolling_offsets<'py>(
    coordinates: &Object<'py>,
    span: &Object<'py>,
    center: bool,
    closed: &Object<'py>,
) -> PyResult<Bound<'py, PyArray2<i64>>> {
    let ends = [("right", Closed::Right), ("left", Closed::Left), ("both", Closed::Both), ("neither", Closed::Neither)];
    let closed = choice("closed", closed, &ends)?;
    match (coordinates.extract(), coordinates.extract()) {
        (Ok(signed), _) => of_type::<i64>(signed, span.extract()?, center, closed),
        (_, Ok(unsigned)) => of_type::<u64>(unsigned, span.extract()?, center, closed),
        _ => of_type::<f64>(coordinates.extract()?, span.extract()?, center, closed),
    }
}

fn of_type<'py, T: Coordinate + numpy::Element>(
    coordinates: PyReadonlyArray1<'py, T>,
    span: T,
    center: bool,
    closed: Closed,
) -> PyResult<Bound<'py, PyArray2<i64>>> {
    let (py, coordinates) = (coordinates.py(), coordinates.as_slice()?);
    let len = coordinates.len();
    let offsets = py.import("numpy")?.call_method1("empty", ((len, 2), "int64"))?.cast_into::<PyArray2<i64>>()?;
    // SAFETY: the array is new and dense, and has two entries for each coordinate.
    let rows = unsafe { std::slice::from_raw_parts_mut(offsets.data().cast(), len) };
    py.detach(|| write_rolling_offsets(coordinates, span, center, closed, rows)).map_err(raise)?;
    Ok(offsets)
}
