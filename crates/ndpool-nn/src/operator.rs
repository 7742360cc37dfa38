//! The core's operators, and their plans.

use crate::DType;
use ndpool::raw::RawPlan;
use ndpool::{Layout, Pool, Reduction, Result, Unpool};
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Operator {
    Pool(Pool),
    Unpool(Unpool),
}

impl Operator {
    pub fn is(&self, reduction: Reduction) -> bool {
        matches!(self, Self::Pool(pool) if pool.operator().is(reduction))
    }

    /// The plan for row-major cells. Making it is what checks an operator's arguments, on any device.
    pub fn plan(&self, shape: &[usize], dtype: DType) -> Result<Arc<RawPlan>> {
        match self {
            Self::Pool(pool) => pool.raw_plan(&Layout::row_major(shape), dtype.raw(), None),
            Self::Unpool(unpool) => unpool.raw_plan(&Layout::row_major(shape), dtype.raw()),
        }
    }

    pub fn output_shape(&self, shape: &[usize]) -> Result<Vec<usize>> {
        let dtype = if self.is(Reduction::Mode) { DType::I64 } else { DType::F32 };
        Ok(self.plan(shape, dtype)?.output_layout().shape().to_vec())
    }
}
