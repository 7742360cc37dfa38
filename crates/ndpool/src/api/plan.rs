//! Plans on slices, which check all that [`RawPlan`] takes on trust.

use super::raw::operands::{RawArgs, Samples};
use super::raw::plan::RawPlan;
use crate::array::{Element, Layout, Result, mismatch, require, reserve};
use crate::cpu::tile::scratch::Scratch;
use crate::op::{Goal, Operand};
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// An operator made ready for one layout, with cells of type `T` and results of type `U`.
///
/// It holds no data, and many threads may run it at once.
///
/// ```
/// use ndpool::{Args, BackwardArgs, Layout, Picks, Pool, Scratch, Window};
///
/// let plan = Pool::max(Window::sliding([2])).plan::<f32>(&Layout::row_major(&[4]))?;
/// let (mut output, mut picks, mut scratch) = ([0.0; 2], Picks::new(), Scratch::new());
/// plan.run(Args::new(&[1.0, 5.0, 4.0, 2.0], &mut output).saving(&mut picks), &mut scratch)?;
/// assert_eq!(output, [5.0, 4.0]);
///
/// let mut gradient = [10.0; 4];
/// plan.backward(BackwardArgs::new(&[1.0, 2.0], &mut gradient).saved(&picks).accumulate(true), &mut scratch)?;
/// assert_eq!(gradient, [10.0, 11.0, 12.0, 10.0]);
/// # Ok::<(), ndpool::Error>(())
/// ```
pub struct Plan<T, U = T> {
    pub(super) raw: Arc<RawPlan>,
    /// Marks the [`Picks`] that it has saved.
    id: u64,
    types: PhantomData<fn(T) -> U>,
}

/// What a forward pass saves for its backward pass: which cell each window chose.
///
/// That is a byte for each output if a window spans at most 255 cells, and else an index. Reductions that choose no
/// cell save nothing. It can be used again and again, and keeps its memory.
#[derive(Clone, Debug, Default)]
pub struct Picks {
    plan: u64,
    words: Vec<u64>,
}

impl Picks {
    /// Picks that no run has saved to yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The memory that the last run's picks take.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.words[..])
    }

    /// Makes room for a run of `plan`. Returns where it goes, and its words.
    pub(super) fn prepare(&mut self, plan: &RawPlan) -> Result<(*const u64, usize)> {
        let words = (plan.output_layout().len() * plan.saved_size()).div_ceil(size_of::<u64>());
        self.words.clear();
        self.plan = 0;
        if self.words.capacity() < words {
            self.words = reserve(words)?;
        }
        // A run may fill only part of the last word.
        self.words.spare_capacity_mut()[..words].last_mut().map(|last| last.write(0));
        Ok((self.words.as_mut_ptr(), words))
    }

    /// # Safety
    /// The run that this was prepared for has succeeded.
    pub(super) unsafe fn seal<T, U>(&mut self, plan: &Plan<T, U>, words: usize) {
        // SAFETY: the run has written them.
        unsafe { self.words.set_len(words) };
        self.plan = plan.id;
    }

    pub(super) fn start(&self) -> *const u64 {
        self.words.as_ptr()
    }
}

/// The slices of one run of a [`Plan`].
#[derive(Debug)]
pub struct Args<'a, T, U = T> {
    input: &'a [T],
    output: &'a mut [U],
    picks: PicksArg<'a>,
    weights: Option<&'a [T]>,
    seed: Option<u64>,
    samples: Option<Samples<'a>>,
    mask: Option<MaskArg<'a>>,
}

/// Its cells and its shape.
type MaskArg<'a> = (&'a [bool], &'a [usize]);

#[derive(Debug)]
enum PicksArg<'a> {
    None,
    WriteIndices(&'a mut [i64]),
    ReadIndices(&'a [i64]),
    Save(&'a mut Picks),
}

impl<'a, T, U> Args<'a, T, U> {
    /// An input that holds the plan's layout, and an output that is exactly its [result](Plan::output_layout).
    pub fn new(input: &'a [T], output: &'a mut [U]) -> Self {
        Self { input, output, picks: PicksArg::None, weights: None, seed: None, samples: None, mask: None }
    }

    /// Asks a maximum or minimum where each result came from: row-major over the pooled axes, laid out like the
    /// output. The indices serve a backward pass too, so this takes the place of [`saving`](Self::saving).
    #[must_use]
    pub fn indices(self, indices: &'a mut [i64]) -> Self {
        Self { picks: PicksArg::WriteIndices(indices), ..self }
    }

    /// Saves what a backward pass needs.
    #[must_use]
    pub fn saving(self, picks: &'a mut Picks) -> Self {
        Self { picks: PicksArg::Save(picks), ..self }
    }

    /// Tells unpooling where each value goes. The indices have the [gradient's layout](Plan::gradient_layout).
    #[must_use]
    pub fn at(self, indices: &'a [i64]) -> Self {
        Self { picks: PicksArg::ReadIndices(indices), ..self }
    }

    /// As [`Operands::weights`](crate::Operands::weights), row-major.
    #[must_use]
    pub fn weights(self, weights: &'a [T]) -> Self {
        Self { weights: Some(weights), ..self }
    }

    /// As [`Operands::mask`](crate::Operands::mask), in the [layout](Plan::mask_layout) for its shape.
    #[must_use]
    pub fn mask(self, mask: &'a [bool], shape: &'a [usize]) -> Self {
        Self { mask: Some((mask, shape)), ..self }
    }

    /// As [`Operands::seed`](crate::Operands::seed).
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// As [`Operands::samples`](crate::Operands::samples).
    #[must_use]
    pub fn samples<S: Element>(self, samples: &'a [S]) -> Self {
        Self { samples: Some(Samples::new(samples)), ..self }
    }
}

/// The slices of one backward pass of a [`Plan`].
#[derive(Debug)]
pub struct BackwardArgs<'a, T, U = T> {
    upstream: &'a [U],
    gradient: &'a mut [T],
    accumulate: bool,
    saved: Option<&'a Picks>,
    indices: Option<&'a [i64]>,
    input: Option<&'a [T]>,
    weights: Option<&'a [T]>,
    mask: Option<MaskArg<'a>>,
    weights_gradient: Option<&'a mut [T]>,
    p_gradient: Option<&'a mut f64>,
}

impl<'a, T, U> BackwardArgs<'a, T, U> {
    /// The gradient of the [result](Plan::output_layout), and room for [that of the input](Plan::gradient_layout).
    pub fn new(upstream: &'a [U], gradient: &'a mut [T]) -> Self {
        Self {
            upstream,
            gradient,
            accumulate: false,
            saved: None,
            indices: None,
            input: None,
            weights: None,
            mask: None,
            weights_gradient: None,
            p_gradient: None,
        }
    }

    /// Adds each gradient to what its slice holds, instead of replacing that.
    #[must_use]
    pub fn accumulate(self, accumulate: bool) -> Self {
        Self { accumulate, ..self }
    }

    /// What the forward pass [saved](Args::saving).
    #[must_use]
    pub fn saved(self, picks: &'a Picks) -> Self {
        Self { saved: Some(picks), ..self }
    }

    /// The indices that the forward pass wrote, or that unpooling read.
    #[must_use]
    pub fn indices(self, indices: &'a [i64]) -> Self {
        Self { indices: Some(indices), ..self }
    }

    /// The forward pass's input, which `Lp`, `Gem`, `Weighted`, `Median`, `Var`, `Std` and `Stochastic` in evaluation
    /// need, and a sum or a mean that skips NaNs.
    #[must_use]
    pub fn input(self, input: &'a [T]) -> Self {
        Self { input: Some(input), ..self }
    }

    /// The forward pass's weights.
    #[must_use]
    pub fn weights(self, weights: &'a [T]) -> Self {
        Self { weights: Some(weights), ..self }
    }

    /// The forward pass's mask. Where that has saved picks or indices, it is not needed.
    #[must_use]
    pub fn mask(self, mask: &'a [bool], shape: &'a [usize]) -> Self {
        Self { mask: Some((mask, shape)), ..self }
    }

    /// Asks for the gradient of the weights too.
    #[must_use]
    pub fn weights_gradient(self, gradient: &'a mut [T]) -> Self {
        Self { weights_gradient: Some(gradient), ..self }
    }

    /// Asks `Gem` for the gradient of `p` too.
    #[must_use]
    pub fn p_gradient(self, gradient: &'a mut f64) -> Self {
        Self { p_gradient: Some(gradient), ..self }
    }
}

impl<T: Element, U: Element> Plan<T, U> {
    /// `raw` was made for these types.
    pub(super) fn new(raw: Arc<RawPlan>) -> Self {
        static PLANS: AtomicU64 = AtomicU64::new(1);
        Self { raw, id: PLANS.fetch_add(1, Ordering::Relaxed), types: PhantomData }
    }

    /// The layout of the result: dense, with its axes in the same order in memory as the input's.
    pub fn output_layout(&self) -> &Layout {
        self.raw.output_layout()
    }

    /// The layout of the input's gradient: the input's own, without its gaps, repeats and reversals.
    pub fn gradient_layout(&self) -> Layout {
        self.raw.gradient_layout()
    }

    /// The layout of a mask of this shape: dense, with its axes in the same order in memory as the input's.
    pub fn mask_layout(&self, shape: &[usize]) -> Result<Layout> {
        self.raw.expects(Operand::Mask, shape).map(|(_, layout)| layout)
    }

    /// Pools the input into the output.
    pub fn run(&self, args: Args<'_, T, U>, scratch: &mut Scratch) -> Result<()> {
        let Args { input, output, picks, weights, seed, samples, mask } = args;
        check_dense("output", output.len(), self.output_layout())?;
        let weights = self.shaped(weights)?;
        let mut args = RawArgs { seed, samples, ..RawArgs::new(self.start(input)?, output.as_mut_ptr().cast()) }
            .with_shaped(Operand::Weights, weights.as_ref().map(|(start, shape)| (*start, &shape[..])))
            .with_shaped(Operand::Mask, self.check_mask(mask)?);
        let mut saving = None;
        match (picks, self.raw.unpools()) {
            (PicksArg::WriteIndices(indices), false) => {
                self.check_indices(indices)?;
                args = args.with(Operand::Indices, indices.as_mut_ptr());
            }
            (PicksArg::ReadIndices(indices), true) => args = args.with(Operand::Indices, self.check_indices(indices)?),
            (PicksArg::ReadIndices(_), false) => return Err(mismatch!("only unpooling reads indices")),
            (PicksArg::Save(picks), false) => {
                let (start, words) = picks.prepare(&self.raw)?;
                (args, saving) = (args.with(Operand::Picks, start), Some((picks, words)));
            }
            _ => {}
        }
        // SAFETY: the slices were just checked to hold their layouts, and their borrows keep them apart.
        unsafe {
            self.raw.run(&args, scratch)?;
            if let Some((picks, words)) = saving {
                picks.seal(self, words);
            }
        }
        Ok(())
    }

    /// Turns the gradient of the result into that of the input, and those of the weights or `p` if they are asked for.
    pub fn backward(&self, args: BackwardArgs<'_, T, U>, scratch: &mut Scratch) -> Result<()> {
        let BackwardArgs {
            upstream,
            gradient,
            accumulate,
            saved,
            indices,
            input,
            weights,
            mask,
            weights_gradient,
            p_gradient,
        } = args;
        check_dense("upstream gradient", upstream.len(), self.output_layout())?;
        check_dense("gradient", gradient.len(), self.raw.input_layout())?;
        if let (Some(weights), Some(gradient)) = (weights, &weights_gradient) {
            check_dense("gradient of the weights", gradient.len(), &Layout::row_major(&[weights.len()]))?;
        }
        let weights = self.shaped(weights)?;
        let mut args = RawArgs { accumulate, ..RawArgs::default() }
            .with(Operand::Upstream, upstream.as_ptr())
            .with_shaped(Operand::Weights, weights.as_ref().map(|(start, shape)| (*start, &shape[..])))
            .with_shaped(Operand::Mask, self.check_mask(mask)?);
        if let Some(input) = input {
            args = args.with(Operand::Input, self.start(input)?);
        }
        if let Some(indices) = indices {
            args = args.with(Operand::Indices, self.check_indices(indices)?);
        } else if let Some(saved) = saved {
            require!(saved.plan == self.id, "these picks were not saved by a run of this plan");
            args = args.with(Operand::Picks, saved.start());
        }
        let goals = [
            (Goal::InputGradient, Some(gradient.as_mut_ptr().cast::<u8>())),
            (Goal::WeightsGradient, weights_gradient.map(|gradient| gradient.as_mut_ptr().cast())),
            (Goal::PGradient, p_gradient.map(|gradient| std::ptr::from_mut(gradient).cast())),
        ];
        let mut goals = goals.into_iter().filter_map(|(goal, output)| Some((goal, output?)));
        goals.clone().try_for_each(|(goal, _)| self.raw.check_goal(goal))?;
        // SAFETY: the slices were just checked to hold their layouts, and their borrows keep them apart.
        goals.try_for_each(|(goal, output)| unsafe {
            self.raw.run(&RawArgs { goal, ..args.with(Operand::Output, output) }, scratch)
        })
    }

    fn start(&self, input: &[T]) -> Result<*const u8> {
        let layout = self.raw.input_layout();
        layout.check_within("input", input.len())?;
        Ok(input.as_ptr().wrapping_add(layout.offset()).cast())
    }

    /// Where weights start, and the shape that they fill.
    fn shaped(&self, weights: Option<&[T]>) -> Result<Option<(*const T, Vec<usize>)>> {
        weights.map(|weights| Ok((weights.as_ptr(), self.raw.weights_shape(weights.len())?))).transpose()
    }

    fn check_mask<'a>(&self, mask: Option<MaskArg<'a>>) -> Result<Option<(*const bool, &'a [usize])>> {
        let Some((cells, shape)) = mask else { return Ok(None) };
        check_dense("mask", cells.len(), &self.mask_layout(shape)?)?;
        Ok(Some((cells.as_ptr(), shape)))
    }

    fn check_indices(&self, indices: &[i64]) -> Result<*const i64> {
        let layout = if self.raw.unpools() { self.raw.input_layout() } else { self.output_layout() };
        check_dense("indices", indices.len(), layout).map(|()| indices.as_ptr())
    }
}

fn check_dense(name: &str, len: usize, layout: &Layout) -> Result<()> {
    let shape = layout.shape();
    let cells = layout.len();
    require!(len == cells, "the slice for the {name} has {len} cells, but shape {shape:?} has {cells}");
    Ok(())
}

impl<T, U> fmt::Debug for Plan<T, U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan")
            .field("input", self.raw.input_layout())
            .field("output", self.raw.output_layout())
            .finish()
    }
}
