//! The core's operators, and their plans.

use crate::DType;
use ndpool::raw::RawPlan;
use ndpool::{Layout, Pool, Reduction, Result, Unpool};
use std::sync::{Arc, Mutex, PoisonError};

/// How many plans are kept. A graph is built anew for each step, so they cannot live in its nodes.
pub(crate) const KEPT_PLANS: usize = 64;

/// The plans that were used last, the latest at the end.
static PLANS: Mutex<Vec<(Operator, Arc<RawPlan>)>> = Mutex::new(Vec::new());

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Operator {
    Pool(Pool),
    Unpool(Unpool),
}

impl Operator {
    pub fn is(&self, reduction: Reduction) -> bool {
        matches!(self, Self::Pool(pool) if pool.reduction() == reduction)
    }

    /// The plan for row-major cells. Making it is what checks an operator's arguments, on any device.
    pub fn plan(&self, shape: &[usize], dtype: DType) -> Result<Arc<RawPlan>> {
        let mut plans = PLANS.lock().unwrap_or_else(PoisonError::into_inner);
        let known = plans.iter().rposition(|(operator, plan)| {
            plan.output_type() == dtype.raw() && plan.input_layout().shape() == shape && operator == self
        });
        let (operator, plan) = match known {
            Some(place) => plans.remove(place),
            None => (self.clone(), Arc::new(self.new_plan(shape, dtype)?)),
        };
        if plans.len() == KEPT_PLANS {
            plans.remove(0);
        }
        plans.push((operator, Arc::clone(&plan)));
        Ok(plan)
    }

    pub fn output_shape(&self, shape: &[usize]) -> Result<Vec<usize>> {
        let dtype = if self.is(Reduction::Mode) { DType::I64 } else { DType::F32 };
        Ok(self.new_plan(shape, dtype)?.output_layout().shape().to_vec())
    }

    fn new_plan(&self, shape: &[usize], dtype: DType) -> Result<RawPlan> {
        match self {
            Self::Pool(pool) => pool.raw_plan(Layout::row_major(shape), dtype.raw(), None),
            Self::Unpool(unpool) => unpool.raw_plan(Layout::row_major(shape), dtype.raw()),
        }
    }
}
