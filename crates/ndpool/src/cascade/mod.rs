//! Pyramids whose results lose something, as a rounded mean does, from one pass over the source.
//!
//! Each level is made of the exact sums behind the level before, never of its results. Where cells may not be real,
//! counts go along with them, and a "sum" may be a maximum or a minimum.
//!
//! The sums of the first levels would take more memory than the source, so the *head* makes these levels a block at a
//! time, with the sums in cache. The *tail* makes the rest from the head's last sums, which are few.

mod number;
mod rows;
mod stage;
mod sweeps;

use crate::error::Result;
use crate::geometry::Axis;
use crate::kernel::halving::{self, Halving};
use crate::plan::dims::{Numbering, dense_strides, dims};
use crate::plan::route::product;
use crate::recipe::Problem;
use crate::reduction::{Formula, Reduction};
use number::{Number, Tally};
use stage::{Input, Method, Stage};
use std::ptr::{null, null_mut};
use sweeps::{Overflow, Sweeps};

/// Sums that stand for this many cells each are few enough to keep whole.
const FEW: usize = 32;
/// Shorter rows are better turned, as sweeps can, than taken one by one.
const SHORT_ROW: usize = 48;

pub(crate) struct Cascade {
    head: Stage,
    tail: Option<Stage>,
    /// What runs after these, if one of their sums has overflowed.
    mending: Option<Box<Cascade>>,
}

impl Cascade {
    /// `kernels` follow the order of the pooled axes, and there is at least one. `mask` has a mask's stride along each
    /// axis. The input is not empty.
    pub fn new(problem: &Problem, formula: Formula, kernels: &[Vec<usize>], mask: Option<Vec<isize>>) -> Self {
        let attempt = |overflow| Self::attempt(problem, formula, kernels, mask.clone(), overflow);
        if formula.is_mean_of_huge_type(problem.input_type) {
            Self { mending: Some(Box::new(attempt(Overflow::Mend))), ..attempt(Overflow::Watch) }
        } else {
            attempt(Overflow::Impossible)
        }
    }

    fn attempt(
        problem: &Problem,
        formula: Formula,
        kernels: &[Vec<usize>],
        mask: Option<Vec<isize>>,
        overflow: Overflow,
    ) -> Self {
        let (input, output, isa, masked) = (problem.input_type, problem.output_type, problem.isa, mask.is_some());
        let last = problem.geometry.pooled.iter().zip(&kernels[kernels.len() - 1]);
        // An axis that no level shrinks can merge with its neighbours.
        let (places, windows): (Vec<usize>, Vec<(usize, Axis)>) = (last.enumerate())
            .filter(|(_, ((_, axis), kernel))| axis.len.min(**kernel) > 1)
            .map(|(place, ((index, axis), &kernel))| (place, (*index, Axis::ragged(axis.len, kernel))))
            .unzip();
        let numbering = Numbering { apart: true, masks: mask.unwrap_or_default(), ..Numbering::default() };
        let dims = dims(&problem.input, &windows, &numbering);
        let (shape, strides): (Vec<usize>, Vec<isize>) = dims.iter().map(|dim| (dim.axis.len, dim.stride)).unzip();
        let in_dims = |kernel: &Vec<usize>| {
            dims.iter().map(|dim| dim.pooled.map_or(1, |place| kernel[places[place]].min(dim.axis.len))).collect()
        };
        // The source is level 0.
        let kernels: Vec<Vec<usize>> = [vec![1; dims.len()]].into_iter().chain(kernels.iter().map(in_dims)).collect();
        let cells = |level: usize| product(kernels[level].iter().copied());
        let last = kernels.len() - 1;
        let depth = (1..last).find(|&level| cells(level) >= FEW && cells(level + 1) > halving::MAX_CELLS);
        let depth = depth.unwrap_or(last);

        let counted = masked || problem.leaves_out_cells();
        let sweeps = |level: usize| {
            let sums = match Number::summing(input, output, cells(last)) {
                // There is no way from floats to these.
                Number::Wide => Number::Wide,
                _ => Number::summing(input, output, cells(level)),
            };
            Method::Sweeps(Sweeps { formula, counted, sums, output, isa, overflow })
        };
        let plain_mean = formula.reduction == Reduction::Mean && formula.divisor_override.is_none() && !counted;
        let halves =
            plain_mean && overflow != Overflow::Mend && input == output && halves(&shape, &strides, &kernels[..=depth]);
        let method = Halving::new(input, isa).filter(|_| halves).map_or_else(|| sweeps(depth), Method::Rows);
        let mask = masked.then(|| dims.iter().map(|dim| dim.mask).collect());
        let source = Input { number: Number::Of(input), strides, is_source: true, mask };
        let head = Stage::new(&shape, source, &kernels[..=depth], method, output);
        let tail = (depth < last).then(|| {
            let strides = dense_strides(&head.last_shape());
            let sums = Input { number: head.method.sums(), strides, is_source: false, mask: None };
            Stage::new(&shape, sums, &kernels[depth..], sweeps(last), output)
        });
        Self { head, tail, mending: None }
    }

    /// # Safety
    /// `input` is valid for the problem's, `mask` for its strides if it has any, and each of `levels` for its dense
    /// layout. No level overlaps anything.
    pub unsafe fn run(&self, input: *const u8, mask: *const u8, levels: &[*mut u8]) -> Result<()> {
        let Self { head, tail, mending } = self;
        let (source, (first, rest)) =
            (Tally { values: input.cast_mut(), counts: null_mut() }, levels.split_at(head.levels()));
        // SAFETY: passed on, and the head writes all the sums that the tail reads.
        unsafe {
            let in_range = if let Some(tail) = tail {
                let mut sums = head.method.room(&head.last_shape())?;
                head.run(source, mask, first, Some(sums.tally()))? & tail.run(sums.tally(), null(), rest, None)?
            } else {
                head.run(source, mask, first, None)?
            };
            mending.as_ref().filter(|_| !in_range).map_or(Ok(()), |mending| mending.run(input, mask, levels))
        }
    }
}

impl Problem {
    /// Whether, even without a mask, some window may have fewer real cells than it needs.
    pub fn leaves_out_cells(&self) -> bool {
        self.formula.is_some_and(|formula| formula.min_count() > 1 || (formula.skip_nan && self.input_type.is_float()))
    }
}

/// Whether [`Halving`] can make these levels, and is the faster way to.
fn halves(shape: &[usize], strides: &[isize], kernels: &[Vec<usize>]) -> bool {
    let inner = shape.len() - 1;
    let fits = |pair: &[Vec<usize>]| {
        let factor = |dim: usize| pair[1][dim].div_ceil(pair[0][dim]);
        (0..=inner).all(|dim| factor(dim) <= 2) && product((0..inner).map(factor)) <= halving::MAX_ROWS
    };
    strides[inner] == 1 && shape[inner] >= SHORT_ROW && kernels.windows(2).all(fits)
}
