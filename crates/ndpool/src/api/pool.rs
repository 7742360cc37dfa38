//! A pooling operator: windows times a reduction.

use super::plan::Plan;
use super::raw::plan::RawPlan;
use crate::array::{DType, Element, Layout, Result, Scalar};
use crate::cpu::simd::SimdLevel;
use crate::op::{Middle, Operator, OperatorKind, Options, QuantileMethod, Reduction, Window};
use std::sync::Arc;

/// A pooling operator: [`Window`]s over some axes, and what is made of each.
///
/// It holds no data, and is checked when it meets an array: in [`forward`](Self::forward) or [`plan`](Self::plan).
#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub(super) operator: Operator,
    level: Option<SimdLevel>,
}

impl Pool {
    /// Any reduction over any windows.
    pub fn new(reduction: Reduction, window: Window) -> Self {
        Self { operator: Operator::new(OperatorKind::Pool(Options::new(reduction)), window), level: None }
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

    /// [`Reduction::Count`] of each window. It gives `i64`s, so call [`forward_as`](Self::forward_as).
    pub fn count(window: Window) -> Self {
        Self::new(Reduction::Count, window)
    }

    /// [`Reduction::Lp`] of each window.
    pub fn lp(window: Window) -> Self {
        Self::new(Reduction::Lp, window)
    }

    /// [`Reduction::Gem`] of each window.
    pub fn gem(window: Window) -> Self {
        Self::new(Reduction::Gem, window)
    }

    /// [`Reduction::Weighted`] of each window.
    pub fn weighted(window: Window) -> Self {
        Self::new(Reduction::Weighted, window)
    }

    /// [`Reduction::Stochastic`] of each window.
    pub fn stochastic(window: Window) -> Self {
        Self::new(Reduction::Stochastic, window)
    }

    /// [`Reduction::Median`] of each window.
    pub fn median(window: Window) -> Self {
        Self::new(Reduction::Median, window)
    }

    /// [`Reduction::Mode`] of each window.
    pub fn mode(window: Window) -> Self {
        Self::new(Reduction::Mode, window)
    }

    /// [`Reduction::Var`] of each window.
    pub fn var(window: Window) -> Self {
        Self::new(Reduction::Var, window)
    }

    /// [`Reduction::Std`] of each window.
    pub fn std(window: Window) -> Self {
        Self::new(Reduction::Std, window)
    }

    /// [`Reduction::Quantile`] of each window, which needs its [`q`](Self::q).
    pub fn quantile(window: Window) -> Self {
        Self::new(Reduction::Quantile, window)
    }

    /// Names the axes to pool, such as `[2, 3]` for NCHW or `[1, 2]` for NHWC. Negative ones count from the end.
    ///
    /// It may be left out only if the window has a size for every axis of the array.
    #[must_use]
    pub fn axes(mut self, axes: impl IntoIterator<Item = isize>) -> Self {
        self.operator.axes = Some(axes.into_iter().collect());
        self
    }

    /// Makes a mean's divisor count the cells of padding too, as PyTorch's does by default.
    #[must_use]
    pub fn count_include_pad(mut self, count_include_pad: bool) -> Self {
        self.options_mut().count_include_pad = Some(count_include_pad);
        self
    }

    /// Makes a mean divide by this, which may be any integer but 0.
    #[must_use]
    pub fn divisor_override(mut self, divisor: i64) -> Self {
        self.options_mut().divisor_override = Some(divisor);
        self
    }

    /// Sets the exponent of `Lp` or `Gem`, which is above 0. That of `Lp` may be infinite.
    #[must_use]
    pub fn p(mut self, p: f64) -> Self {
        self.options_mut().p = Some(p);
        self
    }

    /// Sets the least that a cell counts as in `Gem`.
    #[must_use]
    pub fn eps(mut self, eps: f64) -> Self {
        self.options_mut().eps = Some(eps);
        self
    }

    /// Makes `Stochastic` draw a cell, instead of giving the expectation.
    #[must_use]
    pub fn training(mut self, training: bool) -> Self {
        self.options_mut().training = Some(training);
        self
    }

    /// Sets what `Median` makes of two middle cells.
    #[must_use]
    pub fn middle(mut self, middle: Middle) -> Self {
        self.options_mut().middle = Some(middle);
        self
    }

    /// Makes `Var` and `Std` divide by the number of cells less this, 0 by default. With 1 they estimate from a sample.
    #[must_use]
    pub fn ddof(mut self, ddof: usize) -> Self {
        self.options_mut().ddof = Some(ddof);
        self
    }

    /// Sets which `Quantile` to take, from 0 for the minimum to 1 for the maximum.
    #[must_use]
    pub fn q(mut self, q: f64) -> Self {
        self.options_mut().q = Some(q);
        self
    }

    /// Sets what `Quantile` gives between two cells, by default a linear interpolation.
    #[must_use]
    pub fn method(mut self, method: QuantileMethod) -> Self {
        self.options_mut().method = Some(method);
        self
    }

    /// Leaves NaNs out of their windows, as a [mask](crate::Operands::mask) would.
    ///
    /// ```
    /// use ndpool::{Pool, Window};
    ///
    /// let series = ndarray::array![1.0, 3.0, f64::NAN, 8.0, f64::NAN, f64::NAN];
    /// let mean = Pool::mean(Window::sliding([3])).skip_nan(true).min_count(2).empty(-1.0);
    /// assert_eq!(mean.forward(&series)?, ndarray::array![2.0, -1.0]);
    /// # Ok::<(), ndpool::Error>(())
    /// ```
    #[must_use]
    pub fn skip_nan(mut self, skip_nan: bool) -> Self {
        self.options_mut().skip_nan = skip_nan;
        self
    }

    /// Sets how many real cells a window needs. One with fewer is [empty](Self::empty), and has the index -1 and no
    /// gradient. By default it needs one, but a sum of none is 0.
    #[must_use]
    pub fn min_count(mut self, min_count: usize) -> Self {
        self.options_mut().min_count = Some(min_count);
        self
    }

    /// Sets the result of a window with too few real cells. It may be of any type, as long as the result's can hold it.
    ///
    /// By default it is NaN. Integers and `bool` have none, so for those such a window is an error unless this is set.
    #[must_use]
    pub fn empty<T: Element>(mut self, empty: T) -> Self {
        self.options_mut().empty = Some(Scalar::of(empty));
        self
    }

    /// Says that runs will have weights of cells, which makes the own type of a sum of integers a float.
    #[doc(hidden)]
    #[must_use]
    pub fn weighs_cells(mut self, weighs_cells: bool) -> Self {
        self.options_mut().weighs_cells = weighs_cells;
        self
    }

    /// Gives `Weighted` and `Mean` the very bits of `scipy.ndimage`, in any type that it has. Windows must have a stride and
    /// a dilation of 1 and a padding mode, and weights must be `f64`s. A `Quantile` gets the rank that SciPy gives it.
    #[doc(hidden)]
    #[must_use]
    pub fn as_scipy(mut self, as_scipy: bool) -> Self {
        self.options_mut().as_scipy = as_scipy;
        self
    }

    fn options_mut(&mut self) -> &mut Options {
        let OperatorKind::Pool(options) = &mut self.operator.kind else { unreachable!("a pool does not unpool") };
        options
    }

    /// The operator as front ends keep it.
    #[doc(hidden)]
    pub fn operator(&self) -> &Operator {
        &self.operator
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
        self.raw_plan(layout, T::DTYPE, Some(U::DTYPE)).map(Plan::new)
    }

    /// Like [`plan`](Self::plan), with types as values. The result has the reduction's own unless one is given.
    #[doc(hidden)]
    pub fn raw_plan(&self, layout: &Layout, input: DType, output: Option<DType>) -> Result<Arc<RawPlan>> {
        self.operator.plan_at(self.level, layout, (input, output))
    }
}
