//! What the one-call API takes beside an input.

use super::arrays::Input;
use super::raw::operands::{RawArgs, RawArray, Samples};
use super::raw::plan::RawPlan;
use crate::array::{DType, Element, Layout, Result, Scalar, require, reserve};
use crate::cpu::tile::scratch::Scratch;
use crate::op::{ByOperand, Operand};
use std::borrow::Cow;
use std::fmt;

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
    others: ByOperand<Box<Read<'a>>>,
    seed: Option<u64>,
    samples: Option<Samples<'a>>,
}

/// Gives an operand as a plan wants it.
type Read<'a> = dyn Fn(&RawPlan) -> Result<Dense<'a>> + Send + Sync + 'a;

impl<'a, X: Input + ?Sized> From<&'a X> for Operands<'a, X> {
    fn from(input: &'a X) -> Self {
        Self::new(input)
    }
}

impl<'a, X: Input + ?Sized> Operands<'a, X> {
    /// The input alone.
    pub fn new(input: &'a X) -> Self {
        Self { input, others: ByOperand::default(), seed: None, samples: None }
    }

    fn with(mut self, operand: Operand, read: impl Fn(&RawPlan) -> Result<Dense<'a>> + Send + Sync + 'a) -> Self {
        self.others[operand] = Some(Box::new(read));
        self
    }

    /// The weight of each tap, for [`Weighted`](crate::Reduction::Weighted) or [`Mean`](crate::Reduction::Mean). They
    /// have the kernel's shape, or one axis more in front for the channels, which are the input's last axis that is not
    /// pooled.
    ///
    /// A mean divides by the weights of a window's valid cells. Its weights must be finite and not negative, and a cell
    /// of weight 0 is left out.
    #[must_use]
    pub fn weights<W: Input + ?Sized>(self, weights: &'a W) -> Self {
        let layout = Layout::row_major(weights.parts().0.shape());
        let weights = weights.cells(&layout).and_then(|cells| Dense::new(layout, cells));
        self.with(Operand::Weights, move |_| weights.clone())
    }

    /// Separable [`weights`](Self::weights): a list for each pooled axis, and a tap weighs the product of its entries.
    /// That takes time by the sum of the kernel's sides, and not by their product.
    ///
    /// ```
    /// use ndarray::array;
    /// use ndpool::{Operands, Padding, Pool, Window};
    ///
    /// let blur = Pool::mean(Window::sliding([3]).stride([1]).padding(Padding::Same)).skip_nan(true);
    /// let series = array![100.0, 100.0, f64::NAN, 100.0];
    /// assert_eq!(blur.forward(Operands::new(&series).axis_weights([[1.0, 2.0, 1.0]]))?, array![100.0, 100.0, 100.0, 100.0]);
    /// # Ok::<(), ndpool::Error>(())
    /// ```
    #[must_use]
    pub fn axis_weights(self, weights: impl IntoIterator<Item: AsRef<[f64]>>) -> Self {
        let lists: Vec<Vec<f64>> = weights.into_iter().map(|list| list.as_ref().into()).collect();
        self.with(Operand::AxisWeights, move |plan| {
            plan.check_takes(Operand::AxisWeights)?;
            let (lens, kernel): (Vec<usize>, _) = (lists.iter().map(Vec::len).collect(), plan.kernel_shape());
            require!(lens == kernel, "axis_weights has lists of {lens:?} entries, but the kernel is {kernel:?}");
            Dense::new(Layout::row_major(&[lens.iter().sum()]), lists.concat().into())
        })
    }

    /// The weight of each cell in a sum, a mean, a variance or a standard deviation. They are broadcast as a
    /// [`mask`](Self::mask) is. They must be finite and not negative, and a cell of weight 0 is left out.
    ///
    /// ```
    /// use ndarray::array;
    /// use ndpool::{Operands, Pool, Window};
    ///
    /// let (heat, areas) = (array![[10.0, 10.0], [30.0, 30.0]], array![[3.0], [1.0]]);
    /// assert_eq!(Pool::mean(Window::global()).axes([0, 1]).forward(Operands::new(&heat).cell_weights(&areas))?, array![[15.0]]);
    /// # Ok::<(), ndpool::Error>(())
    /// ```
    #[must_use]
    pub fn cell_weights<W: Input + Sync + ?Sized>(self, weights: &'a W) -> Self {
        self.with(Operand::CellWeights, move |plan| {
            let (_, layout) = plan.expects(Operand::CellWeights, weights.parts().0.shape())?;
            Dense::new(layout.clone(), weights.cells(&layout)?)
        })
    }

    /// Leaves out the cells where `mask` is 0, whatever they hold. It has `bool`s, integers, or floats that are all 0 or 1.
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
        self.with(Operand::Mask, move |plan| {
            let (_, layout) = plan.expects(Operand::Mask, mask.parts().0.shape())?;
            Dense::new(layout.clone(), mask_bytes(mask.cells(&layout)?)?)
        })
    }

    /// Where the windows of [`Window::offsets`](crate::Window::offsets) lie. For `m` windows that is `m + 1` numbers, and
    /// window `i` is `offsets[i]..offsets[i + 1]`. Or it is a row of a start and a stop for each, so that they may overlap
    /// or leave gaps. Neither the starts nor the stops may ever fall. A window without a cell is
    /// [empty](crate::Pool::empty).
    ///
    /// ```
    /// use ndarray::array;
    /// use ndpool::{Operands, Pool, Window};
    ///
    /// let (tokens, sentences) = (array![1.0, 3.0, 5.0, 10.0], array![0, 3, 4]);
    /// assert_eq!(Pool::mean(Window::offsets(2)).forward(Operands::new(&tokens).offsets(&sentences))?, array![3.0, 10.0]);
    /// # Ok::<(), ndpool::Error>(())
    /// ```
    #[must_use]
    pub fn offsets<O: Input<Cell = i64> + Sync + ?Sized>(self, offsets: &'a O) -> Self {
        self.with(Operand::Offsets, move |plan| {
            let (_, layout) = plan.expects(Operand::Offsets, offsets.parts().0.shape())?;
            Dense::new(layout.clone(), offsets.cells(&layout)?)
        })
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

    pub(super) fn has_weights(&self) -> bool {
        Operand::WEIGHTS.iter().any(|&weights| self.others[weights].is_some())
    }

    /// The arrays beside the input, as a plan wants them.
    pub(super) fn read(&self, plan: &RawPlan) -> Result<ByOperand<Dense<'a>>> {
        self.others.try_map(|_, read| read(plan))
    }

    /// Adds the arrays that it has [read](Self::read), and its randomness.
    pub(super) fn args<'b>(&'b self, read: &'b ByOperand<Dense<'_>>, args: RawArgs<'b>) -> RawArgs<'b> {
        RawArgs { seed: self.seed, samples: self.samples, ..with_dense(args, read) }
    }

    /// Runs a forward pass with these operands, beside those of `args`.
    ///
    /// # Safety
    /// `plan` is for results of type `U`, and the arrays of `args` are valid for it.
    pub(super) unsafe fn run<U: Element>(&self, plan: &RawPlan, args: RawArgs<'_>) -> Result<X::Owned<U>> {
        let read = self.read(plan)?;
        // SAFETY: the weights and the mask are in the layouts that the plan expects for their shapes.
        Ok(X::owned(plan.output_layout(), unsafe {
            computed(plan, self.args(&read, args), plan.output_layout().len())?
        }))
    }
}

/// The cells of a dense array of any type.
#[derive(Clone)]
pub(super) struct Dense<'a> {
    pub layout: Layout,
    dtype: DType,
    cells: Cells<'a>,
}

#[derive(Clone)]
enum Cells<'a> {
    Borrowed(&'a [u8]),
    /// Words are aligned for any element.
    Owned(Vec<u64>),
}

impl<'a> Dense<'a> {
    fn new<T: Element>(layout: Layout, cells: Cow<'a, [T]>) -> Result<Self> {
        let cells = match cells {
            Cow::Borrowed(cells) => Cells::Borrowed(bytes_of(cells)),
            Cow::Owned(cells) => Cells::Owned(words_of(bytes_of(&cells))?),
        };
        Ok(Self { layout, dtype: T::DTYPE, cells })
    }

    pub fn to_owned(&self) -> Result<Dense<'static>> {
        let cells = Cells::Owned(words_of(self.bytes())?);
        Ok(Dense { layout: self.layout.clone(), dtype: self.dtype, cells })
    }

    fn bytes(&self) -> &[u8] {
        match &self.cells {
            Cells::Borrowed(bytes) => bytes,
            Cells::Owned(words) => bytes_of(words),
        }
    }
}

pub(super) fn with_dense<'a>(mut args: RawArgs<'a>, arrays: &'a ByOperand<Dense<'_>>) -> RawArgs<'a> {
    for (operand, own) in arrays.iter() {
        args.arrays[operand] =
            Some(RawArray { dtype: Some(own.dtype), ..RawArray::new(own.bytes().as_ptr(), own.layout.shape()) });
    }
    args
}

pub(super) fn bytes_of<T: Element>(cells: &[T]) -> &[u8] {
    // SAFETY: no element has padding.
    unsafe { std::slice::from_raw_parts(cells.as_ptr().cast(), size_of_val(cells)) }
}

fn words_of(bytes: &[u8]) -> Result<Vec<u64>> {
    let (whole, rest) = bytes.as_chunks();
    let last = std::array::from_fn(|byte| rest.get(byte).copied().unwrap_or(0));
    let mut words = reserve(whole.len() + 1)?;
    words.extend(whole.iter().chain([&last]).map(|&word| u64::from_ne_bytes(word)));
    Ok(words)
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
    if let (1, Cow::Borrowed(cells)) = (size_of::<M>(), &cells) {
        return Ok(bytes_of(cells).into());
    }
    let mut kept = reserve(cells.len())?;
    kept.extend(bytes_of(&cells).chunks_exact(size_of::<M>()).map(|cell| cell.iter().fold(0, |any, byte| any | byte)));
    Ok(kept.into())
}

/// Runs into a new vector, which is not zeroed first.
///
/// # Safety
/// `args` are valid but for their output, which has `len` cells of type `U`.
pub(super) unsafe fn computed<U>(plan: &RawPlan, args: RawArgs<'_>, len: usize) -> Result<Vec<U>> {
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

impl<X: Input + ?Sized> fmt::Debug for Operands<'_, X> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operands")
            .field("input", &self.input.parts().0)
            .field("seed", &self.seed)
            .finish_non_exhaustive()
    }
}
