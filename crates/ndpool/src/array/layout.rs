//! Where an array's cells lie in a slice.

use super::error::{Result, invalid, require};
use std::cmp::Reverse;
use std::ops::Range;

/// The most axes that an array may have.
pub(crate) const MAX_AXES: usize = 32;

/// One value for each axis, kept off the heap.
pub(crate) type PerAxis<T> = arrayvec::ArrayVec<T, MAX_AXES>;

/// Where an array's cells lie in a slice: cell `[i, j, ..]` is at `offset + i * strides[0] + j * strides[1] + ..`.
///
/// Strides count cells, not bytes, and may be negative or zero.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    shape: Vec<usize>,
    strides: Vec<isize>,
    offset: usize,
}

impl Layout {
    /// Any strided layout. It is checked when a plan is made for it.
    pub fn new(shape: &[usize], strides: &[isize], offset: usize) -> Self {
        Self { shape: shape.to_vec(), strides: strides.to_vec(), offset }
    }

    /// The dense layout whose last axis is contiguous, as in C.
    pub fn row_major(shape: &[usize]) -> Self {
        Self::dense(shape, 0..shape.len())
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The distance between neighbours along each axis, in cells.
    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// The position of the cell whose indices are all 0.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The number of cells.
    pub fn len(&self) -> usize {
        self.shape.iter().fold(1, |cells, &len| cells.saturating_mul(len))
    }

    /// Whether some axis has length 0.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The layout without gaps whose axes lie in `order`, outermost first.
    pub(crate) fn dense(shape: &[usize], order: impl DoubleEndedIterator<Item = usize>) -> Self {
        let mut strides = vec![0; shape.len()];
        let mut stride = 1isize;
        for axis in order.rev() {
            strides[axis] = stride;
            stride = stride.saturating_mul(shape[axis].max(1).try_into().unwrap_or(isize::MAX));
        }
        Self { shape: shape.to_vec(), strides, offset: 0 }
    }

    /// The dense layout with the same shape, and the same order in memory.
    pub(crate) fn densified(&self) -> Self {
        Self::dense(&self.shape, self.memory_order().into_iter())
    }

    /// The axes from outermost to innermost in memory. One that is broadcast stays where it is.
    pub(crate) fn memory_order(&self) -> PerAxis<usize> {
        let moves = |&axis: &usize| self.strides[axis] != 0;
        let mut sorted: PerAxis<usize> = (0..self.shape.len()).filter(moves).collect();
        sorted.sort_by_key(|&axis| Reverse(self.strides[axis].unsigned_abs()));
        let mut order: PerAxis<usize> = (0..self.shape.len()).collect();
        for (position, axis) in (0..self.shape.len()).filter(moves).zip(sorted) {
            order[position] = axis;
        }
        order
    }

    /// Refuses a layout whose arithmetic could overflow, so that nothing after this needs to check.
    pub(crate) fn check(&self, name: &str) -> Result<()> {
        // Leaves room to count in bytes of the widest accumulator.
        const MAX_CELLS: usize = isize::MAX as usize / 32;
        let Self { shape, strides, .. } = self;
        require!(shape.len() <= MAX_AXES, "the {name} has {} axes, but the limit is {MAX_AXES}", shape.len());
        require!(shape.len() == strides.len(), "the {name} has shape {shape:?} but strides {strides:?}");
        let cells = shape.iter().fold(1usize, |cells, &len| cells.saturating_mul(len.max(1)));
        require!(cells <= MAX_CELLS, "the {name}'s shape {shape:?} has more cells than can be addressed");
        let span = self.span();
        require!(
            span.end - span.start <= MAX_CELLS as i128,
            "the {name}'s strides {strides:?} reach further than can be addressed"
        );
        Ok(())
    }

    /// Refuses a slice of `len` cells that does not hold all of this (checked) layout's.
    pub(crate) fn check_within(&self, name: &str, len: usize) -> Result<()> {
        let Range { start, end } = self.span();
        if start < 0 || end > len as i128 {
            return Err(invalid!("the {name}'s layout reaches cells {start}..{end}, but its slice has {len}"));
        }
        Ok(())
    }

    /// The positions from the lowest cell to just past the highest.
    pub(crate) fn span(&self) -> Range<i128> {
        if self.is_empty() {
            return 0..0;
        }
        let moves = self.shape.iter().zip(&self.strides).map(|(&len, &stride)| (len as i128 - 1) * stride as i128);
        let first = self.offset as i128;
        moves.fold(first..first + 1, |span, by| span.start + by.min(0)..span.end + by.max(0))
    }
}
