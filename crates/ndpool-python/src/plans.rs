//! Remembers each thread's latest plans, since programs make the same few calls again and again.

use crate::array::Array;
use crate::raise;
use ndpool::Pool;
use ndpool::raw::{DType, RawPlan};
use pyo3::PyResult;
use std::cell::RefCell;
use std::sync::Arc;

/// Enough for the distinct pooling calls of a large network.
const CAPACITY: usize = 32;

struct Entry {
    pool: Pool,
    types: (DType, Option<DType>),
    plan: Arc<RawPlan>,
}

pub fn plan(pool: &Pool, input: &Array<'_>, output: Option<DType>) -> PyResult<Arc<RawPlan>> {
    thread_local!(static LATEST_FIRST: RefCell<Vec<Entry>> = const { RefCell::new(Vec::new()) });
    let types = (input.dtype, output);
    let fits = |entry: &Entry| {
        let layout = entry.plan.input_layout();
        entry.types == types
            && layout.shape() == input.shape()
            && input.strides().eq(layout.strides().iter().copied())
            && entry.pool == *pool
    };
    let found = LATEST_FIRST.with_borrow_mut(|entries| {
        match entries.iter().position(fits) {
            Some(place) => entries[..=place].rotate_right(1),
            None => {
                let plan = Arc::new(pool.raw_plan(input.layout(), input.dtype, output)?);
                entries.truncate(CAPACITY - 1);
                entries.insert(0, Entry { pool: pool.clone(), types, plan });
            }
        }
        Ok(Arc::clone(&entries[0].plan))
    });
    found.map_err(raise)
}
