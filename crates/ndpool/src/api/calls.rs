//! The one-call API: operators on arrays.

use super::arrays::Input;
use super::plan::{Picks, Plan};
use super::pool::Pool;
use super::raw::operands::{RawArgs, Samples};
use super::raw::plan::RawPlan;
use super::unpool::Unpool;
use crate::array::{Element, Layout, Result, Scalar, require, reserve};
use crate::cpu::tile::scratch::Scratch;
use crate::op::{Goal, Operand};
use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;

/// A result of `X`'s own type.
type Like<X> = <X as Input>::Owned<<X as Input>::Cell>;

/// An input, with what some operators need beside it. Where there is nothing, a reference to the array will do.
///
/// ```
/// use ndarray::array;
/// use ndpool::{Operands, Pool, Window};
///
/// let (x, weights) = (array![1.0, 2.0, 3.0, 4.0], array![10.0, 1.0]);
/// let y = Pool::weighted(Window::sliding([2])).forward(Operands::new(&x).weights(&weights))?;
/// assert_eq!(y, array![12.0, 34.0]);
/// # Ok::<(), ndpool::Error>(())
/// ```
pub struct Operands<'a, X: Input + ?Sized> {
    pub(super) input: &'a X,
    weights: Option<Result<Weights<'a, X::Cell>>>,
    seed: Option<u64>,
    samples: Option<Samples<'a>>,
    mask: Option<Box<ReadMask<'a>>>,
}

/// Gives a mask's shape, and its bytes as a plan wants them.
type ReadMask<'a> = dyn Fn(&RawPlan) -> Result<MaskBytes<'a>> + Send + Sync + 'a;
pub(super) type MaskBytes<'a> = (Layout, Cow<'a, [u8]>);

/// Row-major.
type Weights<'a, T> = (Layout, Cow<'a, [T]>);

impl<'a, X: Input + ?Sized> From<&'a X> for Operands<'a, X> {
    fn from(input: &'a X) -> Self {
        Self::new(input)
    }
}

impl<'a, X: Input + ?Sized> Operands<'a, X> {
    /// The input alone.
    pub fn new(input: &'a X) -> Self {
        Self { input, weights: None, seed: None, samples: None, mask: None }
    }

    /// The weights of [`Reduction::Weighted`](crate::Reduction::Weighted). They have the kernel's shape, or one axis
    /// more in front for the channels, which are the input's last axis that is not pooled.
    #[must_use]
    pub fn weights<W: Input<Cell = X::Cell> + ?Sized>(self, weights: &'a W) -> Self {
        let layout = Layout::row_major(weights.parts().0.shape());
        Self { weights: Some(weights.cells(&layout).map(|cells| (layout, cells))), ..self }
    }

    /// Leaves out the cells where `mask`, is 0, whatever they hold. It has `bool`s, integers, or floats that are all 0 or 1.
    /// It is broadcast as in NumPy:
    /// along its axes of length 1, and along the input's first axes if it has fewer. If it would fit those first axes
    /// as well as the last, that is an error.
    ///
    /// ```
    /// use ndarray::array;
    /// use ndpool::{Operands, Pool, Window};
    ///
    /// let (tokens, present) = (array![[1.0, 2.0], [3.0, 6.0], [9.0, 9.0]], array![[1], [1], [0]]);
    /// let embedding = Pool::mean(Window::global()).axes([0]).forward(Operands::new(&tokens).mask(&present))?;
    /// assert_eq!(embedding, array![[2.0, 4.0]]);
    /// # Ok::<(), ndpool::Error>(())
    /// ```
    #[must_use]
    pub fn mask<M: Input + Sync + ?Sized>(self, mask: &'a M) -> Self {
        let read = move |plan: &RawPlan| {
            let (_, layout) = plan.expects(Operand::Mask, mask.parts().0.shape())?;
            Ok((layout.clone(), mask_bytes(mask.cells(&layout)?)?))
        };
        Self { mask: Some(Box::new(read)), ..self }
    }

    /// Makes stochastic or fractional pooling repeatable, in any layout and on any number of threads. Without a seed,
    /// each call draws afresh.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Places fractional windows: one `f32` or `f64` in `[0, 1)` for each plane, row-major, and for each pooled axis.
    #[must_use]
    pub fn samples<S: Element>(self, samples: &'a [S]) -> Self {
        Self { samples: Some(Samples::new(samples)), ..self }
    }

    pub(super) fn read_mask(&self, plan: &RawPlan) -> Result<Option<MaskBytes<'a>>> {
        self.mask.as_ref().map(|read| read(plan)).transpose()
    }

    pub(super) fn has_only_a_mask(&self) -> bool {
        matches!(self, Self { input: _, mask: _, weights: None, seed: None, samples: None })
    }

    /// Runs a forward pass with these operands, beside those of `args`.
    ///
    /// # Safety
    /// `plan` is for results of type `U`, and the arrays of `args` are valid for it.
    pub(super) unsafe fn run<U: Element>(&self, plan: &RawPlan, args: RawArgs<'_>) -> Result<X::Owned<U>> {
        let weights = self.weights.as_ref().map(|weights| weights.as_ref().map_err(Clone::clone)).transpose()?;
        let mask = self.read_mask(plan)?;
        let args = RawArgs { seed: self.seed, samples: self.samples, ..args }
            .with_shaped(Operand::Weights, weights.map(shaped))
            .with_shaped(Operand::Mask, mask.as_ref().map(shaped));
        // SAFETY: the weights and the mask are in the layouts that the plan expects for their shapes.
        Ok(X::owned(plan.output_layout(), unsafe { computed(plan, args, plan.output_layout().len())? }))
    }
}

/// A byte for each cell, which is 0 where that is.
fn mask_bytes<M: Element>(cells: Cow<'_, [M]>) -> Result<Cow<'_, [u8]>> {
    if M::DTYPE.is_float() {
        let mut kept = reserve(cells.len())?;
        for cell in cells.iter().map(|&cell| Scalar::of(cell).real()) {
            require!(cell == 0.0 || cell == 1.0, "mask holds {cell}, but its floats must all be 0 or 1");
            kept.push(u8::from(cell == 1.0));
        }
        return Ok(kept.into());
    }
    // SAFETY: no element has padding, and the bytes live as long as the cells: they are returned only if borrowed.
    let bytes: &[u8] = unsafe { std::slice::from_raw_parts(cells.as_ptr().cast(), size_of_val(&*cells)) };
    if size_of::<M>() == 1 && matches!(cells, Cow::Borrowed(_)) {
        return Ok(bytes.into());
    }
    let mut kept = reserve(cells.len())?;
    kept.extend(bytes.chunks_exact(size_of::<M>()).map(|cell| cell.iter().fold(0, |any, byte| any | byte)));
    Ok(kept.into())
}

/// The start and the shape of some dense cells.
fn shaped<T>((layout, cells): &(Layout, impl Deref<Target = [T]>)) -> (*const T, &[usize]) {
    (cells.as_ptr(), layout.shape())
}

/// Runs into a new vector, which is not zeroed first.
///
/// # Safety
/// `args` are valid but for their output, which has `len` cells of type `U`.
unsafe fn computed<U>(plan: &RawPlan, args: RawArgs<'_>, len: usize) -> Result<Vec<U>> {
    let mut cells: Vec<U> = reserve(len)?;
    // SAFETY: a run that succeeds writes every cell of its output.
    unsafe {
        Scratch::with_local(|scratch| {
            plan.run(&RawArgs { disposable: true, ..args.with(Operand::Output, cells.as_mut_ptr()) }, scratch)
        })?;
        cells.set_len(len);
    }
    Ok(cells)
}

/// The cells of an array, in the layout that a plan expects of this operand.
fn conformed<'a, X: Input + ?Sized>(plan: &RawPlan, operand: Operand, array: &'a X) -> Result<Cow<'a, [X::Cell]>> {
    array.cells(&plan.expects(operand, array.parts().0.shape())?.1)
}

fn with_input<T>(start: *const T) -> RawArgs<'static> {
    RawArgs::default().with(Operand::Input, start)
}

impl Pool {
    /// Pools an array. The result has the same rank and type, and its axes have the same order in memory.
    pub fn forward<'a, X: Input + ?Sized + 'a>(&self, input: impl Into<Operands<'a, X>>) -> Result<Like<X>> {
        self.forward_as(input)
    }

    /// Pools an array into another type: a sum, a mean or a variance into any float, or a sum of integers into its `i64`
    /// or `u64`. The mean of `bool`s needs this too.
    ///
    /// ```
    /// use ndpool::{Pool, Window};
    ///
    /// let bytes = ndarray::array![200u8, 101];
    /// assert_eq!(Pool::sum(Window::global()).forward_as::<u64, _>(&bytes)?[0], 301);
    /// assert_eq!(Pool::mean(Window::global()).forward_as::<f32, _>(&bytes)?[0], 150.5);
    /// # Ok::<(), ndpool::Error>(())
    /// ```
    pub fn forward_as<'a, U: Element, X: Input + ?Sized + 'a>(
        &self,
        input: impl Into<Operands<'a, X>>,
    ) -> Result<X::Owned<U>> {
        let operands = input.into();
        let (layout, start) = operands.input.parts();
        // SAFETY: the plan is for this input and this type.
        unsafe { operands.run(&*self.raw_plan(&layout, X::Cell::DTYPE, Some(U::DTYPE))?, with_input(start)) }
    }

    /// A maximum or minimum, and the index of the cell that each result came from.
    ///
    /// Indices are row-major over the pooled axes. The first of equal cells wins, and the last of NaNs.
    pub fn forward_with_indices<'a, X: Input + ?Sized + 'a>(
        &self,
        input: impl Into<Operands<'a, X>>,
    ) -> Result<(Like<X>, X::Owned<i64>)> {
        let operands = input.into();
        let (layout, start) = operands.input.parts();
        let plan = self.raw_plan(&layout, X::Cell::DTYPE, None)?;
        plan.check_indices()?;
        let layout = plan.output_layout();
        let mut indices = reserve(layout.len())?;
        // SAFETY: the plan is for this input, and a run that succeeds writes every index.
        unsafe {
            let result = operands.run(&plan, with_input(start).with(Operand::Indices, indices.as_mut_ptr()))?;
            indices.set_len(layout.len());
            Ok((result, X::owned(layout, indices)))
        }
    }

    /// Pools an array of floats, and keeps what its gradient needs: [`Picks`] for a reduction that picks a cell, nothing
    /// for a sum or a mean but its mask, and else a copy of the operands. A [`Plan`] can borrow those instead.
    ///
    /// ```
    /// use ndarray::array;
    /// use ndpool::{Pool, Window};
    ///
    /// let (y, saved) = Pool::max(Window::sliding([2]).stride([1])).forward_saving(&array![1.0, 5.0, 2.0])?;
    /// assert_eq!(y, array![5.0, 5.0]);
    /// assert_eq!(saved.backward(&array![1.0, 2.0])?.input, array![0.0, 3.0, 0.0]);
    /// # Ok::<(), ndpool::Error>(())
    /// ```
    pub fn forward_saving<'a, X: Input + ?Sized + 'a>(
        &self,
        input: impl Into<Operands<'a, X>>,
    ) -> Result<(Like<X>, Saved<Like<X>>)> {
        let operands = input.into();
        let (mut layout, mut start) = operands.input.parts();
        let mut input = Vec::new();
        if self.raw_plan(&layout, X::Cell::DTYPE, None)?.needs_input() {
            layout = layout.densified();
            input = operands.input.cells(&layout)?.into_owned();
            start = input.as_ptr();
        }
        let plan = self.plan::<X::Cell>(&layout)?;
        let mut picks = Picks::new();
        plan.raw.check_goal(Goal::InputGradient)?;
        let (raw_picks, words) = picks.prepare(&plan.raw)?;
        // SAFETY: the plan is for the input or for its copy, and the picks were prepared for it.
        let result = unsafe {
            let result = operands.run(&plan.raw, with_input(start).with(Operand::Picks, raw_picks))?;
            picks.seal(&plan, words);
            result
        };
        let mask = if plan.raw.saved_size() == 0 { operands.read_mask(&plan.raw)? } else { None };
        let mask = mask.map(|(layout, bytes)| (layout, bytes.into_owned().into()));
        let weights = operands.weights.transpose()?.map(|(layout, cells)| (layout, cells.into_owned()));
        Ok((result, Saved { plan, picks, input, weights, mask, owned: X::owned }))
    }
}

/// What [`Pool::forward_saving`] keeps. `A` is the type of its result.
pub struct Saved<A: Input> {
    plan: Plan<A::Cell>,
    picks: Picks,
    input: Vec<A::Cell>,
    weights: Option<(Layout, Vec<A::Cell>)>,
    mask: Option<MaskBytes<'static>>,
    owned: fn(&Layout, Vec<A::Cell>) -> A,
}

/// The gradients of a forward pass's operands.
#[non_exhaustive]
pub struct Gradients<A: Input> {
    /// That of the input.
    pub input: A,
    /// That of the weights, for [`Reduction::Weighted`](crate::Reduction::Weighted).
    pub weights: Option<A::AnyRank>,
    /// That of `p`, for [`Reduction::Gem`](crate::Reduction::Gem).
    pub p: Option<f64>,
}

impl<A: Input> Saved<A> {
    /// Turns the gradient of the result, in any layout, into those of the operands.
    pub fn backward<X: Input<Cell = A::Cell> + ?Sized>(&self, upstream: &X) -> Result<Gradients<A>> {
        let plan = &self.plan.raw;
        let layout = self.plan.gradient_layout();
        let upstream = conformed(plan, Operand::Upstream, upstream)?;
        let args = with_input(self.input.as_ptr())
            .with(Operand::Upstream, upstream.as_ptr())
            .with(Operand::Picks, self.picks.start())
            .with_shaped(Operand::Weights, self.weights.as_ref().map(shaped))
            .with_shaped(Operand::Mask, self.mask.as_ref().map(shaped));
        let args = |goal| RawArgs { goal, ..args };
        // SAFETY: all that the plan reads was saved for it or has just been checked, and these are its gradients' sizes.
        unsafe {
            let input = (self.owned)(&layout, computed(plan, args(Goal::InputGradient), layout.len())?);
            let of_weights = |(layout, _): &(Layout, _)| {
                Ok(A::any_rank(layout, computed(plan, args(Goal::WeightsGradient), layout.len())?))
            };
            let p = plan
                .check_goal(Goal::PGradient)
                .ok()
                .map(|()| computed::<f64>(plan, args(Goal::PGradient), 1))
                .transpose()?;
            Ok(Gradients { input, weights: self.weights.as_ref().map(of_weights).transpose()?, p: p.map(|p| p[0]) })
        }
    }
}

impl Unpool {
    /// Writes each value at its index, into zeros. Of two for one cell, the later in row-major order stays.
    pub fn forward<X: Input + ?Sized, I: Input<Cell = i64> + ?Sized>(&self, input: &X, indices: &I) -> Result<Like<X>> {
        let (layout, start) = input.parts();
        let plan = self.raw_plan(&layout, X::Cell::DTYPE)?;
        let indices = conformed(&plan, Operand::Indices, indices)?;
        // SAFETY: the plan is for this input, and only reads the indices, which are in its layout.
        unsafe { Operands::new(input).run(&plan, with_input(start).with(Operand::Indices, indices.as_ptr())) }
    }

    /// The gradient of the input: the cell of `upstream` at each index.
    pub fn backward<X: Input + ?Sized, I: Input<Cell = i64> + ?Sized>(
        &self,
        upstream: &X,
        indices: &I,
    ) -> Result<Like<X>> {
        let plan = self.raw_plan(&indices.parts().0, X::Cell::DTYPE)?;
        let layout = plan.gradient_layout();
        let upstream = conformed(&plan, Operand::Upstream, upstream)?;
        let indices = indices.cells(&layout)?;
        let args = RawArgs { goal: Goal::InputGradient, ..RawArgs::default() };
        let args = args.with(Operand::Upstream, upstream.as_ptr()).with(Operand::Indices, indices.as_ptr());
        // SAFETY: the plan reads only the indices and the upstream gradient, which are in its layouts.
        Ok(X::owned(&layout, unsafe { computed(&plan, args, layout.len())? }))
    }
}

impl<X: Input + ?Sized> fmt::Debug for Operands<'_, X> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operands")
            .field("input", &self.input.parts().0)
            .field("seed", &self.seed)
            .finish_non_exhaustive()
    }
}

impl<A: Input> fmt::Debug for Saved<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Saved").field("plan", &self.plan).finish_non_exhaustive()
    }
}

impl<A: Input<AnyRank: fmt::Debug> + fmt::Debug> fmt::Debug for Gradients<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gradients")
            .field("input", &self.input)
            .field("weights", &self.weights)
            .field("p", &self.p)
            .finish()
    }
}
