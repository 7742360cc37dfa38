//! The one-call API: operators on arrays.

use super::arrays::Input;
use super::operands::{Dense, Operands, computed, with_dense};
use super::plan::{Picks, Plan};
use super::pool::Pool;
use super::raw::operands::RawArgs;
use super::raw::plan::RawPlan;
use super::unpool::Unpool;
use crate::array::{Element, Layout, Result, reserve};
use crate::op::{ByOperand, Goal, Operand};
use std::borrow::Cow;
use std::fmt;

/// A result of `X`'s own type.
type Like<X> = <X as Input>::Owned<<X as Input>::Cell>;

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
    /// for a sum or a mean without weights but its mask, and else a copy of the operands. A [`Plan`] can borrow those instead.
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
        if self.raw_plan(&layout, X::Cell::DTYPE, None)?.needs_input() || operands.has_weights() {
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
        // No pick names a masked cell.
        let mut others = operands.read(&plan.raw)?;
        others[Operand::Mask].take_if(|_| plan.raw.saved_size() > 0);
        let others = others.try_map(|_, array| array.to_owned())?;
        Ok((result, Saved { plan, picks, input, others, owned: X::owned }))
    }
}

/// What [`Pool::forward_saving`] keeps. `A` is the type of its result.
pub struct Saved<A: Input> {
    plan: Plan<A::Cell>,
    picks: Picks,
    input: Vec<A::Cell>,
    others: ByOperand<Dense<'static>>,
    owned: fn(&Layout, Vec<A::Cell>) -> A,
}

/// The gradients of a forward pass's operands.
#[non_exhaustive]
pub struct Gradients<A: Input> {
    /// That of the input.
    pub input: A,
    /// That of the [`weights`](Operands::weights), if there are any.
    pub weights: Option<A::AnyRank>,
    /// That of each list of [`axis_weights`](Operands::axis_weights), if there are any.
    pub axis_weights: Option<Vec<A::AnyRank>>,
    /// That of the [`cell_weights`](Operands::cell_weights), if there are any.
    pub cell_weights: Option<A::AnyRank>,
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
            .with(Operand::Picks, self.picks.start());
        let args = |goal| RawArgs { goal, ..with_dense(args, &self.others) };
        // SAFETY: all that the plan reads was saved for it or has just been checked, and these are its gradients' sizes.
        unsafe {
            let input = (self.owned)(&layout, computed(plan, args(Goal::InputGradient), layout.len())?);
            let cells = |weights| {
                let Some(Dense { layout, .. }) = &self.others[weights] else { return Ok(None) };
                Ok(Some((layout, computed(plan, args(Goal::WeightsGradient(weights)), layout.len())?)))
            };
            let array = |weights| Ok(cells(weights)?.map(|(layout, cells)| A::any_rank(layout, cells)));
            let axis_weights = cells(Operand::AxisWeights)?.map(|(_, mut cells)| {
                let list = |taps| A::any_rank(&Layout::row_major(&[taps]), cells.drain(..taps).collect());
                plan.kernel_shape().into_iter().map(list).collect()
            });
            let (weights, cell_weights) = (array(Operand::Weights)?, array(Operand::CellWeights)?);
            let p = plan
                .check_goal(Goal::PGradient)
                .ok()
                .map(|()| computed::<f64>(plan, args(Goal::PGradient), 1))
                .transpose()?;
            Ok(Gradients { input, weights, axis_weights, cell_weights, p: p.map(|p| p[0]) })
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
            .field("axis_weights", &self.axis_weights)
            .field("cell_weights", &self.cell_weights)
            .field("p", &self.p)
            .finish()
    }
}
