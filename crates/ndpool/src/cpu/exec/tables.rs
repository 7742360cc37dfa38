//! Tables that give a map one number for each cell of a tile. Tiles that look alike share them.

use crate::geometry::Axis;
use crate::ir::Table;
use std::mem::MaybeUninit;
use std::ops::Range;

impl Table {
    /// The range of a dim whose table is that of `range`, but for a [`shift`](Self::shift).
    pub(super) fn first_alike(&self, dim: usize, range: &Range<usize>) -> Range<usize> {
        match self {
            Self::Origins(dims) if dims[dim].0.sliding().is_none() => range.clone(),
            Self::Positions(_) | Self::Origins(_) => 0..range.len(),
            Self::Cells { axes, .. } => axes[dim].first_alike(range),
        }
    }

    /// What moving a range from one start to another adds to its table.
    pub(super) fn shift(&self, dim: usize, from: usize, to: usize) -> i64 {
        if from == to { 0 } else { self.term(dim, to).wrapping_sub(self.term(dim, from)) }
    }

    /// What one dim adds to an entry of a table of sums.
    fn term(&self, dim: usize, at: usize) -> i64 {
        match self {
            Self::Positions(strides) => (at as i64).wrapping_mul(strides[dim] as i64),
            Self::Origins(dims) => dims[dim].0.origin(at).wrapping_mul(dims[dim].1 as i64),
            Self::Cells { .. } => 0,
        }
    }

    /// Writes the table of a tile, row-major, in numbers of `size` bytes.
    ///
    /// # Safety
    /// `dst` is aligned, and has room for it.
    pub(super) unsafe fn write(&self, ranges: &[Range<usize>], size: usize, dst: *mut u8) {
        let cells = ranges.iter().map(Range::len).product();
        macro_rules! table {
            ($type:ty, $unit:expr, $join:expr, $factor:expr) => {{
                // SAFETY: `dst` has room for this many cells.
                let table = unsafe { std::slice::from_raw_parts_mut(dst.cast(), cells) };
                outer(table, ranges, $unit, $join, |dim, range| $factor(dim, range).map(|factor| factor as $type))
            }};
        }
        match self {
            Self::Positions(_) | Self::Origins(_) => {
                let term = |dim: usize, range: Range<usize>| range.map(move |at| self.term(dim, at));
                match size {
                    4 => table!(i32, 0, i32::wrapping_add, term),
                    _ => table!(i64, 0, i64::wrapping_add, term),
                }
            }
            Self::Cells { axes, footprint: Some(footprint), padding } => {
                let kept: Vec<u64> = footprint.kept().iter().map(|&kept| kept.into()).collect();
                // SAFETY: `dst` has room for this many cells, of which `count` writes each once.
                unsafe {
                    match size {
                        4 => _ = count(axes, ranges, *padding, &kept, dst.cast(), |count| count as f32),
                        8 => _ = count(axes, ranges, *padding, &kept, dst.cast(), |count| count as f64),
                        _ => _ = count(axes, ranges, *padding, &kept, dst.cast(), i128::from),
                    }
                }
            }
            Self::Cells { axes, padding, .. } => {
                let divisor = |dim: usize, windows| axes[dim].divisors(windows, *padding).map(|cells| cells as i64);
                match size {
                    4 => table!(f32, 1.0, |a, b| a * b, divisor),
                    8 => table!(f64, 1.0, |a, b| a * b, divisor),
                    _ => table!(i128, 1, i128::saturating_mul, divisor),
                }
            }
        }
    }
}

/// Writes how many places of a footprint each window has, and returns where that ends. For each tap of these axes'
/// kernels, `kept` has the places that the outer dims have left.
///
/// # Safety
/// `dst` is aligned, and has room for the windows in `ranges`.
unsafe fn count<T>(
    axes: &[Axis],
    ranges: &[Range<usize>],
    padding: bool,
    kept: &[u64],
    mut dst: *mut T,
    of: fn(u64) -> T,
) -> *mut T {
    let ([axis, axes @ ..], [windows, ranges @ ..]) = (axes, ranges) else {
        // SAFETY: there is room for one window. Any axes that are left are not pooled.
        return unsafe {
            dst.write(of(kept[0]));
            dst.add(1)
        };
    };
    let (inner, block) =
        (kept.len() / axis.sliding().map_or(1, |sliding| sliding.kernel), ranges.iter().map(Range::len).product());
    let mut before = None;
    for taps in windows.clone().map(|window| axis.taps(window, padding)) {
        // SAFETY: each window of this axis has a block, and a block is copied only once it has been written.
        dst = unsafe {
            if before.replace(taps.clone()) == Some(taps.clone()) {
                dst.copy_from_nonoverlapping(dst.sub(block), block);
                dst.add(block)
            } else {
                let sums: Vec<u64> =
                    (0..inner).map(|at| taps.clone().map(|tap| kept[tap * inner + at]).sum()).collect();
                count(axes, ranges, padding, &sums, dst, of)
            }
        };
    }
    dst
}

/// Fills `table` with the outer product, under `join`, of one list of factors for each dim.
fn outer<T: Copy, I: Iterator<Item = T>>(
    table: &mut [MaybeUninit<T>],
    ranges: &[Range<usize>],
    unit: T,
    join: impl Fn(T, T) -> T,
    factors: impl Fn(usize, Range<usize>) -> I,
) {
    let Some(first) = table.first_mut() else { return };
    first.write(unit);
    let mut filled = 1;
    for (dim, range) in ranges.iter().enumerate().rev() {
        let (inner, rest) = table[..filled * range.len()].split_at_mut(filled);
        // SAFETY: the first `filled` cells hold the product of the inner dims.
        let inner = unsafe { &mut *(std::ptr::from_mut(inner) as *mut [T]) };
        let mut factors = factors(dim, range.clone());
        let factor = factors.next().expect("the table is not empty");
        if let [inner] = *inner {
            rest.iter_mut().zip(factors).for_each(|(cell, factor)| _ = cell.write(join(inner, factor)));
        } else {
            for (row, factor) in rest.chunks_exact_mut(filled).zip(factors) {
                row.iter_mut().zip(&*inner).for_each(|(cell, &inner)| _ = cell.write(join(inner, factor)));
            }
        }
        inner.iter_mut().for_each(|cell| *cell = join(*cell, factor));
        filled *= range.len();
    }
}
