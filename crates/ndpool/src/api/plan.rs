//! Plans on slices, which check all that [`RawPlan`] takes on trust.

use super::operands::bytes_of;
use super::raw::operands::{RawArgs, RawArray, Samples};
use super::raw::plan::RawPlan;
use crate::array::{DType, Element, Layout, Result, mismatch, require, reserve};
use crate::cpu::tile::scratch::Scratch;
use crate::op::{ByOperand, Goal, Operand};
use std::borrow::Cow;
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
    others: ByOperand<Slice<'a>>,
    seed: Option<u64>,
    samples: Option<Samples<'a>>,
}

/// Weights, a mask or offsets, of any type.
#[derive(Clone, Copy, Debug)]
struct Slice<'a> {
    bytes: &'a [u8],
    dtype: DType,
    /// That of the weights of taps follows from their number.
    shape: Option<&'a [usize]>,
}

impl<'a> Slice<'a> {
    fn new<W: Element>(cells: &'a [W], shape: Option<&'a [usize]>) -> Self {
        Self { bytes: bytes_of(cells), dtype: W::DTYPE, shape }
    }

    fn len(&self) -> usize {
        self.bytes.len() / self.dtype.size()
    }
}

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
        Self { input, output, picks: PicksArg::None, others: ByOperand::default(), seed: None, samples: None }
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
    pub fn weights(self, weights: &'a [impl Element]) -> Self {
        Self { others: self.others.with(Operand::Weights, Slice::new(weights, None)), ..self }
    }

    /// As [`Operands::axis_weights`](crate::Operands::axis_weights), one list after another.
    #[must_use]
    pub fn axis_weights(self, weights: &'a [f64]) -> Self {
        Self { others: self.others.with(Operand::AxisWeights, Slice::new(weights, None)), ..self }
    }

    /// As [`Operands::cell_weights`](crate::Operands::cell_weights), in the [layout](Plan::mask_layout) of a mask of
    /// their shape.
    #[must_use]
    pub fn cell_weights(self, weights: &'a [impl Element], shape: &'a [usize]) -> Self {
        Self { others: self.others.with(Operand::CellWeights, Slice::new(weights, Some(shape))), ..self }
    }

    /// As [`Operands::mask`](crate::Operands::mask), in the [layout](Plan::mask_layout) for its shape.
    #[must_use]
    pub fn mask(self, mask: &'a [bool], shape: &'a [usize]) -> Self {
        Self { others: self.others.with(Operand::Mask, Slice::new(mask, Some(shape))), ..self }
    }

    /// As [`Operands::offsets`](crate::Operands::offsets), row-major with this shape.
    #[must_use]
    pub fn offsets(self, offsets: &'a [i64], shape: &'a [usize]) -> Self {
        Self { others: self.others.with(Operand::Offsets, Slice::new(offsets, Some(shape))), ..self }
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
    others: ByOperand<Slice<'a>>,
    weights_gradients: ByOperand<&'a mut [T]>,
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
            others: ByOperand::default(),
            weights_gradients: ByOperand::default(),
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
    /// need, a sum or a mean that skips NaNs, and the gradient of any weights.
    #[must_use]
    pub fn input(self, input: &'a [T]) -> Self {
        Self { input: Some(input), ..self }
    }

    /// The forward pass's weights.
    #[must_use]
    pub fn weights(self, weights: &'a [impl Element]) -> Self {
        Self { others: self.others.with(Operand::Weights, Slice::new(weights, None)), ..self }
    }

    /// The forward pass's weights along each axis.
    #[must_use]
    pub fn axis_weights(self, weights: &'a [f64]) -> Self {
        Self { others: self.others.with(Operand::AxisWeights, Slice::new(weights, None)), ..self }
    }

    /// The forward pass's weights of cells.
    #[must_use]
    pub fn cell_weights(self, weights: &'a [impl Element], shape: &'a [usize]) -> Self {
        Self { others: self.others.with(Operand::CellWeights, Slice::new(weights, Some(shape))), ..self }
    }

    /// The forward pass's mask. Where that has saved picks or indices, it is not needed.
    #[must_use]
    pub fn mask(self, mask: &'a [bool], shape: &'a [usize]) -> Self {
        Self { others: self.others.with(Operand::Mask, Slice::new(mask, Some(shape))), ..self }
    }

    /// The forward pass's offsets.
    #[must_use]
    pub fn offsets(self, offsets: &'a [i64], shape: &'a [usize]) -> Self {
        Self { others: self.others.with(Operand::Offsets, Slice::new(offsets, Some(shape))), ..self }
    }

    /// Asks for the gradient of the weights too.
    #[must_use]
    pub fn weights_gradient(self, gradient: &'a mut [T]) -> Self {
        Self { weights_gradients: self.weights_gradients.with(Operand::Weights, gradient), ..self }
    }

    /// Asks for the gradient of the weights along each axis too.
    #[must_use]
    pub fn axis_weights_gradient(self, gradient: &'a mut [T]) -> Self {
        Self { weights_gradients: self.weights_gradients.with(Operand::AxisWeights, gradient), ..self }
    }

    /// Asks for the gradient of the weights of cells too.
    #[must_use]
    pub fn cell_weights_gradient(self, gradient: &'a mut [T]) -> Self {
        Self { weights_gradients: self.weights_gradients.with(Operand::CellWeights, gradient), ..self }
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
        let Args { input, output, picks, others, seed, samples } = args;
        check_dense("output", output.len(), self.output_layout())?;
        let others = self.shaped(&others)?;
        let mut args = RawArgs { seed, samples, arrays: raw_arrays(&others), ..RawArgs::default() }
            .with(Operand::Input, self.start(input)?)
            .with(Operand::Output, output.as_mut_ptr());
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
            others,
            mut weights_gradients,
            p_gradient,
        } = args;
        check_dense("upstream gradient", upstream.len(), self.output_layout())?;
        check_dense("gradient", gradient.len(), self.raw.input_layout())?;
        for (weights, gradient) in weights_gradients.iter() {
            let len = others[weights].map_or(gradient.len(), |own| own.len());
            check_dense("gradient of the weights", gradient.len(), &Layout::row_major(&[len]))?;
        }
        let others = self.shaped(&others)?;
        let mut args = RawArgs { accumulate, arrays: raw_arrays(&others), ..RawArgs::default() }
            .with(Operand::Upstream, upstream.as_ptr());
        if let Some(input) = input {
            args = args.with(Operand::Input, self.start(input)?);
        }
        if let Some(indices) = indices {
            args = args.with(Operand::Indices, self.check_indices(indices)?);
        } else if let Some(saved) = saved {
            require!(saved.plan == self.id, "these picks were not saved by a run of this plan");
            args = args.with(Operand::Picks, saved.start());
        }
        let of_weights = Operand::WEIGHTS.map(|own| {
            (Goal::WeightsGradient(own), weights_gradients[own].take().map(|gradient| gradient.as_mut_ptr().cast()))
        });
        let goals = [
            (Goal::InputGradient, Some(gradient.as_mut_ptr().cast::<u8>())),
            (Goal::PGradient, p_gradient.map(|gradient| std::ptr::from_mut(gradient).cast())),
        ];
        let mut goals = goals.into_iter().chain(of_weights).filter_map(|(goal, output)| Some((goal, output?)));
        goals.clone().try_for_each(|(goal, _)| self.raw.request(&RawArgs { goal, ..args }).map(drop))?;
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

    /// Each slice with its shape, which it must fill.
    fn shaped<'a>(&self, slices: &ByOperand<Slice<'a>>) -> Result<ByOperand<Shaped<'a>>> {
        slices.try_map(|operand, &slice| {
            let shape = match slice.shape {
                Some(shape) => shape.into(),
                None if operand == Operand::Weights => self.raw.weights_shape(slice.len())?.into(),
                None => Cow::from(vec![slice.len()]),
            };
            check_dense(operand.name(), slice.len(), &self.raw.expects(operand, &shape)?.1)?;
            Ok((slice, shape))
        })
    }

    fn check_indices(&self, indices: &[i64]) -> Result<*const i64> {
        let layout = if self.raw.unpools() { self.raw.input_layout() } else { self.output_layout() };
        check_dense("indices", indices.len(), layout).map(|()| indices.as_ptr())
    }
}

type Shaped<'a> = (Slice<'a>, Cow<'a, [usize]>);

fn raw_arrays<'a>(slices: &'a ByOperand<Shaped<'_>>) -> ByOperand<RawArray<'a>> {
    slices.map(|(slice, shape)| RawArray { dtype: Some(slice.dtype), ..RawArray::new(slice.bytes.as_ptr(), shape) })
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
