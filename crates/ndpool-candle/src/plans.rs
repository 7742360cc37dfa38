//! Each thread's recent plans. Making one takes longer than pooling a small tensor.

use crate::memory::cell_type;
use candle_core::{DType, Error, Result, Tensor};
use ndpool::raw::RawPlan;
use ndpool::{Layout, Pool, Unpool};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

const KEPT: usize = 32;

/// An operator of the core, which makes plans.
pub(crate) trait Operator: Clone + PartialEq + 'static {
    fn new_plan(&self, layout: Layout, dtype: ndpool::raw::DType) -> ndpool::Result<RawPlan>;
}

impl Operator for Pool {
    fn new_plan(&self, layout: Layout, dtype: ndpool::raw::DType) -> ndpool::Result<RawPlan> {
        self.raw_plan(layout, dtype, None)
    }
}

impl Operator for Unpool {
    fn new_plan(&self, layout: Layout, dtype: ndpool::raw::DType) -> ndpool::Result<RawPlan> {
        self.raw_plan(layout, dtype)
    }
}

struct Entry {
    operator: Box<dyn std::any::Any>,
    dtype: DType,
    plan: Arc<RawPlan>,
}

/// The plan for a tensor's shape, strides and type.
pub(crate) fn plan<O: Operator>(operator: &O, input: &Tensor) -> Result<Arc<RawPlan>> {
    thread_local!(static NEWEST_FIRST: RefCell<VecDeque<Entry>> = const { RefCell::new(VecDeque::new()) });
    let (dtype, strides) = (input.dtype(), || input.stride().iter().map(|&stride| stride as isize));
    let fits = |entry: &&Entry| {
        let layout = entry.plan.input_layout();
        (entry.dtype, layout.shape()) == (dtype, input.dims())
            && strides().eq(layout.strides().iter().copied())
            && entry.operator.downcast_ref() == Some(operator)
    };
    NEWEST_FIRST.with_borrow_mut(|entries| {
        if let Some(entry) = entries.iter().find(fits) {
            return Ok(Arc::clone(&entry.plan));
        }
        let layout = Layout::new(input.dims(), &strides().collect::<Vec<_>>(), 0);
        let plan = Arc::new(operator.new_plan(layout, cell_type(dtype)?).map_err(Error::wrap)?);
        entries.truncate(KEPT - 1);
        entries.push_front(Entry { operator: Box::new(operator.clone()), dtype, plan: Arc::clone(&plan) });
        Ok(plan)
    })
}
