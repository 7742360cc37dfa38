//! Unpooling: the partial inverse of a maximum.

use super::plan::Plan;
use super::raw::plan::RawPlan;
use crate::array::{DType, Element, Layout, Result};
use crate::op::{Operator, OperatorKind, Window};
use std::sync::Arc;

/// Puts the results of a maximum back where its indices say that they came from.
///
/// ```
/// use ndarray::array;
/// use ndpool::{Pool, Unpool, Window};
///
/// let pairs = Window::sliding([2]);
/// let (y, indices) = Pool::max(pairs.clone()).forward_with_indices(&array![1, 5, 4, 2])?;
/// assert_eq!(Unpool::new(pairs).forward(&y, &indices)?, array![0, 5, 4, 0]);
/// # Ok::<(), ndpool::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Unpool {
    operator: Operator,
}

impl Unpool {
    /// Undoes pooling with these windows. Sliding ones say how long the result is: `(m - 1) * stride + span`, less the
    /// padding, for `m` values. Others need an [`output_size`](Self::output_size).
    pub fn new(window: Window) -> Self {
        Self { operator: Operator::new(OperatorKind::Unpool { output_size: None }, window) }
    }

    /// As [`Pool::axes`](crate::Pool::axes).
    #[must_use]
    pub fn axes(mut self, axes: impl IntoIterator<Item = isize>) -> Self {
        self.operator.axes = Some(axes.into_iter().collect());
        self
    }

    /// Sets the length of each pooled axis of the result, or its whole shape. Any that holds the indices will do.
    #[must_use]
    pub fn output_size(mut self, output_size: impl IntoIterator<Item = usize>) -> Self {
        self.operator.kind = OperatorKind::Unpool { output_size: Some(output_size.into_iter().collect()) };
        self
    }

    /// Makes ready to unpool slices that have this layout. A run takes its indices from [`Args::at`](crate::Args::at).
    pub fn plan<T: Element>(&self, layout: &Layout) -> Result<Plan<T>> {
        self.raw_plan(layout, T::DTYPE).map(Plan::new)
    }

    /// Like [`plan`](Self::plan), with the type as a value.
    #[doc(hidden)]
    pub fn raw_plan(&self, layout: &Layout, dtype: DType) -> Result<Arc<RawPlan>> {
        self.operator.plan_at(None, layout, (dtype, None))
    }

    /// The operator as front ends keep it.
    #[doc(hidden)]
    pub fn operator(&self) -> &Operator {
        &self.operator
    }
}
