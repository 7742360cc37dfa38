//! Remembers the operators that the latest arguments made, since reading those takes longer than a tiny call does.

use crate::operator::Operator;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use std::sync::Mutex;

/// Enough for the distinct pooling calls of a large network.
const CAPACITY: usize = 32;

/// The operator of some `ndpool._call.Fields`. A call from the same line of a program has the very same objects for
/// them, so comparing addresses finds it without reading any.
#[pyfunction]
pub fn operator<'py>(fields: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, Operator>> {
    type Known = (Vec<Py<PyAny>>, Py<Operator>);
    static OLDEST_FIRST: Mutex<Vec<Known>> = Mutex::new(Vec::new());
    let py = fields.py();
    // The first item has the names, so two that agree on it have the same length.
    let same =
        |known: &[Py<PyAny>]| fields.iter_borrowed().zip(known).all(|(item, known)| is_same(&item, known.bind(py)));
    // Never wait for the lock: after a fork, its holder may not exist.
    if let Ok(known) = OLDEST_FIRST.try_lock()
        && let Some((_, operator)) = known.iter().rfind(|(fields, _)| same(fields))
    {
        return Ok(operator.bind(py).clone());
    }
    let by_name = PyDict::new(py);
    for (name, value) in fields.get_item(0)?.try_iter()?.zip(fields.iter().skip(1)) {
        by_name.set_item(name?, value)?;
    }
    let operator = Bound::new(py, Operator::read(&by_name)?)?;
    // A list may change, so what is kept is its items as they are now.
    let frozen =
        |item: Bound<'py, PyAny>| item.cast_exact::<PyList>().map_or(item.clone(), |list| list.to_tuple().into_any());
    let items: Vec<Bound<'py, PyAny>> = fields.iter().map(frozen).collect();
    if items.iter().all(is_constant)
        && let Ok(mut known) = OLDEST_FIRST.try_lock()
    {
        if known.len() == CAPACITY {
            known.remove(0);
        }
        known.push((items.into_iter().map(Bound::unbind).collect(), operator.clone().unbind()));
    }
    Ok(operator)
}

/// Whether a value is a known object, or is made of the same ones, as a slice of a shape is each time.
fn is_same(value: &Bound<'_, PyAny>, known: &Bound<'_, PyAny>) -> bool {
    value.is(known) || is_alike(value, known)
}

#[cold]
fn is_alike(value: &Bound<'_, PyAny>, known: &Bound<'_, PyAny>) -> bool {
    if let (Ok(value), Ok(known)) = (value.cast_exact::<PyFloat>(), known.cast_exact::<PyFloat>()) {
        return value.value().to_bits() == known.value().to_bits();
    }
    let Ok(known) = known.cast_exact::<PyTuple>() else { return false };
    let items = known.iter_borrowed();
    match (value.cast_exact::<PyTuple>(), value.cast_exact::<PyList>()) {
        (Ok(tuple), _) => tuple.len() == known.len() && tuple.iter_borrowed().zip(items).all(|(a, b)| is_same(&a, &b)),
        (_, Ok(list)) => list.len() == known.len() && list.iter().zip(items).all(|(a, b)| is_same(&a, &b)),
        _ => false,
    }
}

/// Whether an object can never come to mean something else.
fn is_constant(value: &Bound<'_, PyAny>) -> bool {
    let plain = value.is_none() || value.is_exact_instance_of::<PyInt>() || value.is_exact_instance_of::<PyBool>();
    plain
        || value.is_exact_instance_of::<PyString>()
        || value.is_exact_instance_of::<PyFloat>()
        || value.cast::<PyTuple>().is_ok_and(|tuple| tuple.iter().all(|item| is_constant(&item)))
}
