//! A pooling operator: windows times a reduction.

use crate::element::{DType, Element};
use crate::error::Result;
use crate::geometry::resolve;
use crate::layout::Layout;
use crate::plan::{Plan, RawPlan};
use crate::reduction::{Formula, Reduction};
use crate::simd::{Isa, SimdLevel, simd_level};
use crate::window::Window;

/// A pooling operator: [`Window`]s over some axes, and what is made of each.
///
/// It holds no data, and is checked when it meets an array: in [`forward`](Self::forward) or [`plan`](Self::plan).
#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    formula: Formula,
    window: Window,
    axes: Option<Vec<isize>>,
    level: Option<SimdLevel>,
}

impl Pool {
    /// Any reduction over any windows.
    pub fn new(reduction: Reduction, window: Window) -> Self {
        Self { formula: Formula::new(reduction), window, axes: None, level: None }
    }

    /// [`Reduction::Max`] of each window.
    pub fn max(window: Window) -> Self {
        Self::new(Reduction::Max, window)
    }

    /// [`Reduction::Min`] of each window.
    pub fn min(window: Window) -> Self {
        Self::new(Reduction::Min, window)
    }

    /// [`Reduction::Sum`] of each window.
    pub fn sum(window: Window) -> Self {
        Self::new(Reduction::Sum, window)
    }

    /// [`Reduction::Mean`] of each window.
    pub fn mean(window: Window) -> Self {
        Self::new(Reduction::Mean, window)
    }

    /// Names the axes to pool, such as `[2, 3]` for NCHW or `[1, 2]` for NHWC. Negative ones count from the end.
    ///
    /// It may be left out only if the window has a size for every axis of the array.
    #[must_use]
    pub fn axes(self, axes: impl IntoIterator<Item = isize>) -> Self {
        Self { axes: Some(axes.into_iter().collect()), ..self }
    }

    /// Makes a mean's divisor count the cells of padding too, as PyTorch's does by default.
    #[must_use]
    pub fn count_include_pad(mut self, count_include_pad: bool) -> Self {
        self.formula.count_include_pad = Some(count_include_pad);
        self
    }

    /// Makes a mean divide by this, which may be any integer but 0.
    #[must_use]
    pub fn divisor_override(mut self, divisor: i64) -> Self {
        self.formula.divisor_override = Some(divisor);
        self
    }

    /// Uses another instruction set than [`simd_level`], so that one process can test them all.
    #[doc(hidden)]
    #[must_use]
    pub fn simd_level(self, level: SimdLevel) -> Self {
        Self { level: Some(level), ..self }
    }

    /// Makes ready to pool slices that have this layout, into results of the same type.
    pub fn plan<T: Element>(&self, layout: &Layout) -> Result<Plan<T>> {
        self.plan_as(layout)
    }

    /// Like [`plan`](Self::plan), for the result types of [`forward_as`](Self::forward_as).
    pub fn plan_as<T: Element, U: Element>(&self, layout: &Layout) -> Result<Plan<T, U>> {
        self.raw_plan(layout.clone(), T::DTYPE, Some(U::DTYPE)).map(Plan::new)
    }

    /// Like [`plan`](Self::plan), with types as values. The result has the reduction's own unless one is given.
    #[doc(hidden)]
    pub fn raw_plan(&self, layout: Layout, input: DType, output: Option<DType>) -> Result<RawPlan> {
        self.formula.check()?;
        let output = self.formula.result_type(input, output)?;
        layout.check("input")?;
        let pooled = resolve(&self.window, self.axes.as_deref(), layout.shape())?;
        let isa = Isa::new(self.level.map_or_else(simd_level, Ok)?)?;
        RawPlan::new(self.formula, pooled, layout, [input, output], isa)
    }
}
