//! Remembers the latest operators and plans, since programs make the same few calls again and again.

use crate::operator::{Core, Operator};
use crate::raise;
use ndpool::Layout;
use ndpool::raw::{DType, RawPlan};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyList, PyString, PyTuple};
use std::cell::RefCell;
use std::sync::{Arc, Mutex};

/// Enough for the distinct pooling calls of a large network.
const CAPACITY: usize = 32;

/// The operator of these arguments. A call from the same line of a program has the very same objects for them, so
/// comparing addresses finds it without reading any.
#[pyfunction]
pub fn operator<'py>(spec: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, Operator>> {
    type Known = (Vec<Py<PyAny>>, Py<Operator>);
    static OLDEST_FIRST: Mutex<Vec<Known>> = Mutex::new(Vec::new());
    let py = spec.py();
    let same = |known: &[Py<PyAny>]| {
        known.len() == spec.len() && spec.iter_borrowed().zip(known).all(|(a, b)| is_same(&a, b.bind(py)))
    };
    // Never wait for the lock: after a fork, its holder may not exist.
    if let Ok(known) = OLDEST_FIRST.try_lock()
        && let Some((_, operator)) = known.iter().rfind(|(arguments, _)| same(arguments))
    {
        return Ok(operator.bind(py).clone());
    }
    let operator: Bound<'_, Operator> = py.get_type::<Operator>().call1(spec)?.cast_into()?;
    // A list may change, so what is kept is its items as they are now.
    let frozen = |value: Bound<'py, PyAny>| {
        value.cast_exact::<PyList>().map_or(value.clone(), |list| list.to_tuple().into_any())
    };
    let arguments: Vec<Bound<'py, PyAny>> = spec.iter().map(frozen).collect();
    if arguments.iter().all(is_constant)
        && let Ok(mut known) = OLDEST_FIRST.try_lock()
    {
        if known.len() == CAPACITY {
            known.remove(0);
        }
        known.push((arguments.into_iter().map(Bound::unbind).collect(), operator.clone().unbind()));
    }
    Ok(operator)
}

/// Whether a value is a known object, or has the very items of a known tuple, as a slice of a shape does each time.
fn is_same(value: &Bound<'_, PyAny>, known: &Bound<'_, PyAny>) -> bool {
    if value.is(known) {
        return true;
    }
    let Ok(known) = known.cast_exact::<PyTuple>() else { return false };
    let items = || known.iter_borrowed().map(|item| item.as_ptr());
    match (value.cast_exact::<PyTuple>(), value.cast_exact::<PyList>()) {
        (Ok(tuple), _) => tuple.iter_borrowed().map(|item| item.as_ptr()).eq(items()),
        (_, Ok(list)) => list.iter().map(|item| item.as_ptr()).eq(items()),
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

struct Entry {
    core: Arc<Core>,
    types: (DType, Option<DType>),
    plan: Arc<RawPlan>,
}

fn new_plan(core: &Core, layout: Layout, types: (DType, Option<DType>)) -> ndpool::Result<RawPlan> {
    match core {
        Core::Pool(pool) => pool.raw_plan(layout, types.0, types.1),
        Core::Unpool(unpool) => unpool.raw_plan(layout, types.0),
        Core::Part(whole, shape, windows) => new_plan(whole, Layout::row_major(shape), types)?.part(windows, layout),
    }
}

/// The plan for an input with this shape, these strides in cells, and this type. A result's type may be asked for.
pub fn plan(
    core: &Arc<Core>,
    shape: &[usize],
    strides: impl Iterator<Item = isize> + Clone,
    types: (DType, Option<DType>),
) -> PyResult<Arc<RawPlan>> {
    thread_local!(static LATEST_FIRST: RefCell<Vec<Entry>> = const { RefCell::new(Vec::new()) });
    let fits = |entry: &Entry| {
        let layout = entry.plan.input_layout();
        entry.types == types
            && layout.shape() == shape
            && strides.clone().eq(layout.strides().iter().copied())
            && (Arc::ptr_eq(&entry.core, core) || entry.core == *core)
    };
    let found = LATEST_FIRST.with_borrow_mut(|entries| {
        match entries.iter().position(fits) {
            Some(0) => {}
            Some(place) => entries[..=place].rotate_right(1),
            None => {
                let layout = Layout::new(shape, &strides.clone().collect::<Vec<_>>(), 0);
                let plan = new_plan(core, layout, types)?;
                entries.truncate(CAPACITY - 1);
                entries.insert(0, Entry { core: core.clone(), types, plan: Arc::new(plan) });
            }
        }
        Ok(Arc::clone(&entries[0].plan))
    });
    found.map_err(raise)
}
