//! Multiscale pyramids: ever smaller versions of an array.

use super::arrays::Input;
use super::operands::Operands;
use super::pool::Pool;
use super::raw::operands::RawArgs;
use crate::array::{Element, Result, invalid, require, reserve};
use crate::geometry::{level_kernels, pooled_axes};
use crate::op::{Operand, Operator, Reduction, Size, Window};

/// Ever smaller versions of an array, which is not itself among them.
///
/// Each level is what its [`Pool`] makes of the source with the product of the factors so far for a kernel, and with
/// [`ceil_mode`](Window::ceil_mode). So ragged edges are kept, and rounding and ties do not pile up. For a maximum,
/// minimum, sum, mean, variance or standard deviation, all levels come from one pass over the source.
///
/// ```
/// use ndarray::Array3;
/// use ndpool::{Pool, Pyramid, Window};
///
/// let volume = Array3::<u8>::ones((10, 100, 100));
/// let pyramid = Pyramid::new(Pool::mean(Window::sliding([1, 2, 2]))).then([2, 2, 2]).levels(3);
/// let shapes: Vec<_> = pyramid.forward(&volume)?.iter().map(|level| level.dim()).collect();
/// assert_eq!(shapes, [(10, 50, 50), (5, 25, 25), (3, 13, 13)]);
/// # Ok::<(), ndpool::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Pyramid {
    first: Pool,
    later_factors: Vec<Vec<usize>>,
    levels: Option<usize>,
}

impl Pyramid {
    /// A pyramid whose first factor is the kernel of `first`, which has sliding windows and no other window option.
    pub fn new(first: Pool) -> Self {
        Self { first, later_factors: Vec::new(), levels: None }
    }

    /// Gives the factor of the next level. The last one that is given serves all further levels.
    #[must_use]
    pub fn then(mut self, factor: impl IntoIterator<Item = usize>) -> Self {
        self.later_factors.push(factor.into_iter().collect());
        self
    }

    /// Sets the number of levels. Without it, they go on for as long as the last factor shrinks an axis.
    #[must_use]
    pub fn levels(self, levels: usize) -> Self {
        Self { levels: Some(levels), ..self }
    }

    /// The pooled axes of an array, and for each level its kernel: the cells of the source that one result covers.
    #[doc(hidden)]
    pub fn kernels(&self, shape: &[usize]) -> Result<(Vec<usize>, Vec<Vec<usize>>)> {
        let Operator { window, axes, kind, .. } = &self.first.operator;
        require!(!kind.is(Reduction::Weighted), "a pyramid cannot be weighted: its kernels differ");
        let first = match &window.size {
            Size::Kernel(first) if *window == Window::sliding(first.clone()).ceil_mode(window.ceil_mode) => first,
            _ => {
                return Err(invalid!(
                    "a pyramid needs sliding windows with no stride, padding or dilation, and no footprint"
                ));
            }
        };
        let entries = first.len();
        let rank = shape.len();
        require!(
            axes.is_some() || entries == rank,
            "axes must say which axes to pool, since factor covers {entries} of the {rank} in shape {shape:?}"
        );
        let axes = pooled_axes(window, axes.as_deref(), shape)?;
        // An empty axis is refused with the plan.
        let lens: Vec<usize> = axes.iter().map(|&axis| shape[axis].max(1)).collect();
        let factors = [std::slice::from_ref(first), &self.later_factors].concat();
        Ok((axes, level_kernels(&factors, self.levels, &lens)?))
    }

    /// The levels, largest first. They have the input's rank and type, and its order of axes in memory.
    pub fn forward<'a, X: Input + ?Sized + 'a>(
        &self,
        input: impl Into<Operands<'a, X>>,
    ) -> Result<Vec<X::Owned<X::Cell>>> {
        self.forward_as(input)
    }

    /// The levels in another type, as [`Pool::forward_as`] allows.
    pub fn forward_as<'a, U: Element, X: Input + ?Sized + 'a>(
        &self,
        input: impl Into<Operands<'a, X>>,
    ) -> Result<Vec<X::Owned<U>>> {
        let operands = input.into();
        let (layout, start) = operands.input.parts();
        let (axes, kernels) = self.kernels(layout.shape())?;
        let plan = |kernel: &[usize]| {
            let mut pool = self.first.clone();
            pool.operator.window = Window::sliding(kernel.iter().copied()).ceil_mode(true);
            pool.raw_plan(&layout, X::Cell::DTYPE, Some(U::DTYPE))
        };
        let source = plan(&vec![1; axes.len()])?;
        let read = operands.read(&source)?;
        let args = operands.args(&read, RawArgs::default().with(Operand::Input, start));
        let Some(pyramid) = source.pyramid(&kernels, &args)? else {
            // SAFETY: each plan is for this input and this type.
            let level = |kernel: &Vec<usize>| unsafe {
                operands.run(&*plan(kernel)?, RawArgs::default().with(Operand::Input, start))
            };
            return kernels.iter().map(level).collect();
        };
        let mut levels =
            pyramid.layouts().iter().map(|layout| reserve(layout.len())).collect::<Result<Vec<Vec<U>>>>()?;
        let starts: Vec<*mut u8> = levels.iter_mut().map(|cells| cells.as_mut_ptr().cast()).collect();
        // SAFETY: the pyramid is for these operands and this type, and there is room for each level.
        unsafe { pyramid.run(&args, &starts)? };
        let owned = levels.into_iter().zip(pyramid.layouts()).map(|(mut cells, layout)| {
            // SAFETY: a run that succeeds writes every cell.
            unsafe { cells.set_len(layout.len()) };
            X::owned(layout, cells)
        });
        Ok(owned.collect())
    }
}
