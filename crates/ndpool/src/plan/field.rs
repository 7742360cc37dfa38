//! Tables that give a map one number for each cell of a tile. Tiles that look alike share them.

use crate::geometry::Axis;
use std::mem::MaybeUninit;
use std::ops::Range;

#[derive(Clone, Debug)]
pub(crate) enum Field {
    /// The sum over the dims of where a window starts, times a weight. In integers, which wrap.
    Origins(Vec<(Axis, isize)>),
    /// The divisor of each window's mean, with or without its padding. In floats, or in `i128`.
    Divisors(Vec<Axis>, bool),
}

impl Field {
    /// The sum over the dims of a position, times a weight.
    pub fn linear(weights: impl Iterator<Item = isize>) -> Self {
        Self::Origins(weights.map(|weight| (Axis::identity(0), weight)).collect())
    }

    /// The first of the dims, but for the outermost, along which and inside which the numbers do not change.
    pub fn constant_from(&self) -> usize {
        let last = match self {
            Self::Origins(dims) => dims.iter().rposition(|&(_, weight)| weight != 0),
            Self::Divisors(axes, _) => axes.iter().rposition(|axis| !axis.is_identity()),
        };
        last.map_or(1, |dim| dim + 1)
    }

    /// The range of a dim whose table is that of `range`, but for a [`shift`](Self::shift).
    pub fn first_alike(&self, dim: usize, range: &Range<usize>) -> Range<usize> {
        match self {
            Self::Origins(dims) if dims[dim].0.sliding().is_some() => 0..range.len(),
            Self::Origins(_) => range.clone(),
            Self::Divisors(axes, _) => axes[dim].first_alike(range),
        }
    }

    /// What moving a range from one start to another adds to its table.
    pub fn shift(&self, dim: usize, from: usize, to: usize) -> i64 {
        match self {
            Self::Origins(dims) if from != to => {
                (dims[dim].0.origin(to) - dims[dim].0.origin(from)).wrapping_mul(dims[dim].1 as i64)
            }
            _ => 0,
        }
    }

    /// Writes the table of a tile, row-major, in numbers of `size` bytes.
    ///
    /// # Safety
    /// `to` is aligned, and has room for it.
    pub unsafe fn write(&self, ranges: &[Range<usize>], size: usize, to: *mut u8) {
        let cells = ranges.iter().map(Range::len).product();
        macro_rules! table {
            ($type:ty, $unit:expr, $join:expr, $factor:expr) => {{
                // SAFETY: the caller vouches for this many cells.
                let table = unsafe { std::slice::from_raw_parts_mut(to.cast(), cells) };
                outer(table, ranges, $unit, $join, |dim, at| $factor(dim, at) as $type)
            }};
        }
        match self {
            Self::Origins(dims) => {
                let origin = |dim: usize, window| dims[dim].0.origin(window).wrapping_mul(dims[dim].1 as i64);
                match size {
                    4 => table!(i32, 0, i32::wrapping_add, origin),
                    _ => table!(i64, 0, i64::wrapping_add, origin),
                }
            }
            Self::Divisors(axes, count_include_pad) => {
                let divisor = |dim: usize, window| axes[dim].divisor(window, *count_include_pad);
                match size {
                    4 => table!(f32, 1.0, |a, b| a * b, divisor),
                    8 => table!(f64, 1.0, |a, b| a * b, divisor),
                    _ => table!(i128, 1, i128::saturating_mul, divisor),
                }
            }
        }
    }
}

/// Fills `table` with the outer product, under `join`, of one list of factors for each dim.
fn outer<T: Copy>(
    table: &mut [MaybeUninit<T>],
    ranges: &[Range<usize>],
    unit: T,
    join: impl Fn(T, T) -> T,
    factor: impl Fn(usize, usize) -> T,
) {
    let Some(first) = table.first_mut() else { return };
    first.write(unit);
    let mut filled = 1;
    for (dim, range) in ranges.iter().enumerate().rev() {
        let (inner, rest) = table[..filled * range.len()].split_at_mut(filled);
        // SAFETY: the first `filled` cells hold the product of the inner dims.
        let inner = unsafe { &mut *(std::ptr::from_mut(inner) as *mut [T]) };
        for (row, at) in rest.chunks_exact_mut(filled).zip(range.start + 1..) {
            let factor = factor(dim, at);
            for (cell, &inner) in row.iter_mut().zip(&*inner) {
                cell.write(join(inner, factor));
            }
        }
        let factor = factor(dim, range.start);
        inner.iter_mut().for_each(|cell| *cell = join(*cell, factor));
        filled *= range.len();
    }
}
