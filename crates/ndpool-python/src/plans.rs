//! Remembers each thread's latest plans, since programs make the same few calls again and again.

use crate::operator::Core;
use crate::raise;
use ndpool::Layout;
use ndpool::raw::{DType, RawPlan};
use pyo3::PyResult;
use std::cell::RefCell;
use std::sync::Arc;

/// Enough for the distinct pooling calls of a large network.
const CAPACITY: usize = 32;

struct Entry {
    core: Core,
    types: (DType, Option<DType>),
    plan: Arc<RawPlan>,
}

/// The plan for an input with this shape, these strides in cells, and this type. A result's type may be asked for.
pub fn plan(
    core: &Core,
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
            && entry.core == *core
    };
    let found = LATEST_FIRST.with_borrow_mut(|entries| {
        match entries.iter().position(fits) {
            Some(0) => {}
            Some(place) => entries[..=place].rotate_right(1),
            None => {
                let layout = Layout::new(shape, &strides.clone().collect::<Vec<_>>(), 0);
                let plan = match core {
                    Core::Pool(pool) => pool.raw_plan(layout, types.0, types.1)?,
                    Core::Unpool(unpool) => unpool.raw_plan(layout, types.0)?,
                };
                entries.truncate(CAPACITY - 1);
                entries.insert(0, Entry { core: core.clone(), types, plan: Arc::new(plan) });
            }
        }
        Ok(Arc::clone(&entries[0].plan))
    });
    found.map_err(raise)
}
