//! Tables that give a map one number for each cell of a tile. Tiles that look alike share them.

use super::dims::Dim;
use std::mem::MaybeUninit;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Field {
    /// Each cell's index, less that of the tile's first.
    Places,
    /// The divisor of each window's mean.
    Divisors { count_include_pad: bool },
}

impl Field {
    /// The range of a dim whose table is the same as that of `range`.
    pub fn first_alike(self, dim: &Dim, range: &Range<usize>) -> Range<usize> {
        match self {
            Self::Places => 0..range.len(),
            Self::Divisors { .. } => dim.axis.first_alike(range),
        }
    }

    /// What to add to the table of [`first_alike`](Self::first_alike) to have that of `ranges`.
    pub fn offset(self, dims: &[Dim], ranges: &[Range<usize>]) -> i64 {
        match self {
            Self::Places => dims.iter().zip(ranges).map(|(dim, range)| range.start as i64 * dim.place as i64).sum(),
            Self::Divisors { .. } => 0,
        }
    }

    /// Writes the table of a tile, row-major, in numbers of `size` bytes.
    ///
    /// # Safety
    /// `to` is aligned, and has room for it.
    pub unsafe fn write(self, dims: &[Dim], ranges: &[Range<usize>], size: usize, to: *mut u8) {
        let cells = ranges.iter().map(Range::len).product();
        macro_rules! table {
            ($type:ty, $unit:expr, $join:expr, $factor:expr) => {
                // SAFETY: the caller vouches for this many cells.
                outer(unsafe { std::slice::from_raw_parts_mut(to.cast(), cells) }, ranges, $unit, $join, |dim, at| {
                    $factor(&dims[dim], at) as $type
                })
            };
        }
        match self {
            Self::Places => {
                let place = |dim: &Dim, cell: usize| cell as isize * dim.place;
                match size {
                    4 => table!(i32, 0, i32::wrapping_add, place),
                    _ => table!(i64, 0, i64::wrapping_add, place),
                }
            }
            Self::Divisors { count_include_pad } => {
                let divisor = |dim: &Dim, window| dim.axis.divisor(window, count_include_pad);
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
