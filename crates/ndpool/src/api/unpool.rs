//! Unpooling: the partial inverse of a maximum.

use super::plan::Plan;
use super::raw::RawPlan;
use crate::element::{DType, Element};
use crate::error::Result;
use crate::geometry::resolve_unpooled;
use crate::layout::Layout;
use crate::simd::{Isa, simd_level};
use crate::window::Window;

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
    window: Window,
    axes: Option<Vec<isize>>,
    output_size: Option<Vec<usize>>,
}

impl Unpool {
    /// Undoes pooling with these windows. Sliding ones say how long the result is: `(m - 1) * stride + span`, less the
    /// padding, for `m` values. Others need an [`output_size`](Self::output_size).
    pub fn new(window: Window) -> Self {
        Self { window, axes: None, output_size: None }
    }

    /// As [`Pool::axes`](crate::Pool::axes).
    #[must_use]
    pub fn axes(self, axes: impl IntoIterator<Item = isize>) -> Self {
        Self { axes: Some(axes.into_iter().collect()), ..self }
    }

    /// Sets the length of each pooled axis of the result, or its whole shape. Any that holds the indices will do.
    #[must_use]
    pub fn output_size(self, output_size: impl IntoIterator<Item = usize>) -> Self {
        Self { output_size: Some(output_size.into_iter().collect()), ..self }
    }

    /// Makes ready to unpool slices that have this layout. A run takes its indices from [`Args::at`](crate::Args::at).
    pub fn plan<T: Element>(&self, layout: &Layout) -> Result<Plan<T>> {
        self.raw_plan(layout.clone(), T::DTYPE).map(Plan::new)
    }

    /// Like [`plan`](Self::plan), with the type as a value.
    #[doc(hidden)]
    pub fn raw_plan(&self, layout: Layout, dtype: DType) -> Result<RawPlan> {
        layout.check("input")?;
        let geometry =
            resolve_unpooled(&self.window, self.axes.as_deref(), self.output_size.as_deref(), layout.shape())?;
        RawPlan::new(None, geometry, layout, [dtype; 2], Isa::new(simd_level()?)?)
    }
}
