//! Tables that give a map one number for each cell of a tile. Tiles that look alike share them.

use super::Tile;
use super::scratch::Workspace;
use super::step::{Action, Walk};
use crate::array::PerAxis;
use crate::cpu::threads::Checkpoint;
use crate::cpu::tuning::Choice;
use crate::geometry::{Axis, Footprint};
use crate::ir::Table;
use std::mem::MaybeUninit;
use std::ops::Range;

impl Table {
    /// The range of a dim whose table is that of `range`, but for a [`shift`](Self::shift).
    pub(crate) fn first_alike(&self, dim: usize, range: &Range<usize>) -> Range<usize> {
        match self {
            Self::Origins(dims) if dims[dim].0.sliding().is_none() => range.clone(),
            Self::Positions(_) | Self::Origins(_) | Self::Ones => 0..range.len(),
            Self::Cells { axes, .. } => axes[dim].first_alike(range),
        }
    }

    /// What moving a range from one start to another adds to its table.
    pub(crate) fn shift(&self, dim: usize, from: usize, to: usize) -> i64 {
        if from == to { 0 } else { self.term(dim, to).wrapping_sub(self.term(dim, from)) }
    }

    /// What one dim adds to an entry of a table of sums.
    fn term(&self, dim: usize, at: usize) -> i64 {
        match self {
            Self::Positions(strides) => (at as i64).wrapping_mul(strides[dim] as i64),
            Self::Origins(dims) => dims[dim].0.origin(at).wrapping_mul(dims[dim].1 as i64),
            Self::Cells { .. } | Self::Ones => 0,
        }
    }

    /// Writes the table of a tile, row-major, in numbers of `size` bytes.
    ///
    /// # Safety
    /// `dst` is aligned, and has room for it.
    pub(crate) unsafe fn write(&self, ranges: &[Range<usize>], size: usize, dst: *mut u8) {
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
            Self::Ones => {
                let ones = |_, range: Range<usize>| range.map(|_| 1);
                match size {
                    1 => table!(u8, 1, |a, _| a, ones),
                    4 => table!(f32, 1.0, |a, _| a, ones),
                    _ => table!(f64, 1.0, |a, _| a, ones),
                }
            }
            Self::Cells { axes, footprint: Some(footprint), padding } => {
                let (taps, last, checkpoint) = Default::default();
                let mut counter = Counter { footprint, padding: *padding, taps, last, checkpoint };
                // SAFETY: `dst` has room for this many cells, of which `write` writes each once.
                unsafe {
                    match size {
                        4 => _ = counter.write(axes, ranges, dst.cast(), |count| count as f32),
                        8 => _ = counter.write(axes, ranges, dst.cast(), |count| count as f64),
                        _ => _ = counter.write(axes, ranges, dst.cast(), |count| count as i128),
                    }
                }
            }
            // Along one line a table is as long as its tile, so writing it must be as quick as pooling is.
            Self::Cells { axes, padding, .. }
                if size < 16 && axes.iter().all(|axis| axis.listed().is_some() || axis.sliding().is_some()) =>
            {
                let divisor = |dim: usize, windows: Range<usize>| {
                    let (axis, listed) = (&axes[dim], axes[dim].listed());
                    let (interior, whole) = (axis.interior(), axis.max_cells());
                    windows.map(move |window| match listed {
                        Some(all) => all[window].end - all[window].start,
                        None if interior.contains(&window) => whole,
                        None => axis.divisor(window, *padding),
                    } as i64)
                };
                match size {
                    4 => table!(f32, 1.0, |a, b| a * b, divisor),
                    _ => table!(f64, 1.0, |a, b| a * b, divisor),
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

/// Counts the places of a footprint that each window has, with or without its padding.
struct Counter<'a> {
    footprint: &'a Footprint,
    padding: bool,
    /// Those of the window at hand, along the outer dims.
    taps: PerAxis<Range<usize>>,
    /// All the taps of the window that was counted last, and its count.
    last: (PerAxis<Range<usize>>, usize),
    checkpoint: Checkpoint,
}

impl Counter<'_> {
    /// Writes the counts along the dims that are left, and returns where they end.
    ///
    /// # Safety
    /// `dst` is aligned, and has room for the windows in `ranges`.
    unsafe fn write<T>(
        &mut self,
        axes: &[Axis],
        ranges: &[Range<usize>],
        mut dst: *mut T,
        of: fn(usize) -> T,
    ) -> *mut T {
        let ([axis, axes @ ..], [windows, ranges @ ..]) = (axes, ranges) else {
            // Any axes that are left are not pooled.
            let taps: PerAxis<_> = self.taps.iter().cloned().chain(axes.iter().map(|_| 0..1)).collect();
            self.checkpoint.pass(self.footprint.taps() / 16);
            let count = self.footprint.recount_in(&taps, &self.last.0, self.last.1);
            self.last = (taps, count);
            // SAFETY: there is room for one window.
            return unsafe {
                dst.write(of(count));
                dst.add(1)
            };
        };
        let block = ranges.iter().map(Range::len).product();
        let mut before = None;
        for window in windows.clone() {
            let taps = axis.taps(window, self.padding);
            self.taps.push(taps.clone());
            // SAFETY: each window of this axis has a block, and a block is copied only once it has been written.
            dst = unsafe {
                if before.replace(taps.clone()) == Some(taps) {
                    dst.copy_from_nonoverlapping(dst.sub(block), block);
                    dst.add(block)
                } else {
                    self.write(axes, ranges, dst, of)
                }
            };
            self.taps.pop();
        }
        dst
    }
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

/// Writes a table, unless the last tile's will do, and tells the next map what to add to its entries.
impl Action for Table {
    fn name(&self) -> Choice {
        Choice("Table")
    }

    unsafe fn run(&self, tile: &Tile<'_>, walk: &mut Walk<'_>, workspace: &mut Workspace) {
        let location = &walk.step.dst;
        let written = &mut workspace.caches[walk.number].ranges;
        let ranges = || (0..tile.cells.len().min(location.broadcast_from)).map(|dim| (dim, tile.range(location, dim)));
        let alike = ranges().map(|(dim, range)| self.first_alike(dim, range));
        if !alike.clone().eq(written.iter().cloned()) {
            written.clear();
            written.extend(alike);
            // SAFETY: the walk's result is a buffer with the shape of these ranges.
            unsafe { self.write(written, location.size, walk.at.dst) };
        }
        let shifts = ranges().zip(&*written).map(|((dim, range), alike)| self.shift(dim, alike.start, range.start));
        walk.table_offset = shifts.fold(0, i64::wrapping_add);
    }
}
