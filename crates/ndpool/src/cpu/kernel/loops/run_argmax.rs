//! The argmax of a long contiguous run, as a [key](Key).
//!
//! ```text
//! for each block of the run:
//!     keep it if its maximum beats those so far
//! look for that maximum in the block that was kept
//! ```
//!
//! So a cell is neither widened nor packed with its index, and the loops are plain enough for the compiler to vectorise.

use crate::cpu::kernel::numbers::order::{Key, Ranked};
use crate::cpu::simd::{Kernel, Preconditions, Vector, prefetch_range};
use crate::cpu::tuning::{ARGMAX_BLOCK, PREFETCH_DISTANCE, SHORT_ARGMAX_RUN};
use std::hint::select_unpredictable;
use std::marker::PhantomData;

/// Valid if `len` cells are at `src`, and there is room for a key at `dst`: an `i128` if it is `long`, else an `i64`.
pub(crate) struct RunArgs {
    pub src: *const u8,
    pub dst: *mut u8,
    pub len: usize,
    /// The index of the first cell, and what each cell adds to it.
    pub index: (i64, i64),
    /// 0 for a maximum, or -1 for a minimum.
    pub reverse: i64,
    pub long: bool,
}

impl Preconditions for RunArgs {
    fn check(&self, _: usize) {
        assert!(self.index.1 > 0);
    }
}

pub(crate) struct RunArgmax<T>(PhantomData<T>);

impl<T: Ranked> Kernel for RunArgmax<T> {
    type Lane = u8;
    type Args = RunArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &RunArgs) {
        let RunArgs { reverse, index: (first, step), .. } = *args;
        // SAFETY: the caller vouches for the cells.
        let cells = unsafe { std::slice::from_raw_parts(args.src.cast::<T>(), args.len) };
        if cells.is_empty() {
            // A short window at an edge may have fewer cells than pieces. The lowest key loses to any other.
            // SAFETY: the caller vouches for a key of that size.
            return unsafe {
                if args.long {
                    args.dst.cast::<i128>().write(i128::MIN)
                } else {
                    args.dst.cast::<i64>().write(i64::MIN)
                }
            };
        }
        let short = const { T::IS_FLOAT && size_of::<T>() == 8 } && cells.len() < SHORT_ARGMAX_RUN;
        // Ranks of the cells' own size fill a vector as the cells do.
        let place = if short && let Some(place) = search_short(cells, reverse) {
            place
        } else if const { size_of::<T>() == 1 } {
            search::<T, i8, u8>(cells, reverse, |rank| rank as i8)
        } else if const { size_of::<T>() == 2 } {
            search::<T, i16, u16>(cells, reverse, |rank| rank as i16)
        } else if const { size_of::<T>() == 4 } {
            search::<T, i32, u32>(cells, reverse, |rank| rank as i32)
        } else {
            search::<T, i64, u64>(cells, reverse, |rank| rank)
        };
        let (cell, index) = (cells[place], first + place as i64 * step);
        // SAFETY: the caller vouches for a key of that size.
        unsafe {
            if args.long {
                args.dst.cast::<i128>().write(Key::pack(cell, index, reverse))
            } else {
                args.dst.cast::<i64>().write(Key::pack(cell, index, reverse))
            }
        }
    }
}

/// As [`search`], a cell at a time, for `f64`s. It gives up if their sum is NaN, as any NaN among them makes it.
#[inline(always)]
fn search_short<T: Ranked>(cells: &[T], reverse: i64) -> Option<usize> {
    let value = |cell: T| f64::from_bits(bits::<T, u64>(cell) ^ (reverse << 63) as u64);
    let (mut best, mut found, mut sum) = (value(cells[0]), 0, 0.0);
    for (place, value) in cells.iter().copied().map(value).enumerate() {
        found = select_unpredictable(value > best, place, found);
        best = if value > best { value } else { best };
        sum += value;
    }
    (!sum.is_nan()).then_some(found)
}

/// The same bits as another type.
#[inline(always)]
fn bits<A: Copy, B: Copy>(value: A) -> B {
    assert!(size_of::<A>() == size_of::<B>());
    // SAFETY: it is called only for cells and integers, in which any bits are valid.
    unsafe { std::mem::transmute_copy(&value) }
}

/// The place of the first cell of the highest rank, or of the last NaN. `R` and `U` are the integers of a cell's size.
#[inline(always)]
fn search<T: Ranked, R: Ord + Copy + Into<i64>, U: Ord + Copy>(
    cells: &[T],
    reverse: i64,
    narrow: fn(i64) -> R,
) -> usize {
    let (len, is_nan) = (ARGMAX_BLOCK / size_of::<T>(), |top: R| T::from_rank(top.into(), false, 0).unordered());
    let rank = |cell: T| narrow(cell.rank(reverse));
    let (mut best, mut start) = (rank(cells[0]), 0);
    for (number, block) in cells.chunks(len).enumerate() {
        prefetch_range::<true>(block.as_ptr().cast::<u8>().wrapping_add(PREFETCH_DISTANCE), size_of_val(block));
        let mut top = rank(block[0]);
        if T::IS_FLOAT {
            // A rank takes many instructions, and the highest is that of one of the extremes of the cells' bits.
            let (mut signed, mut unsigned) = ([bits::<T, R>(block[0]); 2], [bits::<T, U>(block[0]); 2]);
            for &cell in block {
                signed = [signed[0].min(bits(cell)), signed[1].max(bits(cell))];
                unsigned = [unsigned[0].min(bits(cell)), unsigned[1].max(bits(cell))];
            }
            for end in 0..2 {
                top = top.max(rank(bits(signed[end]))).max(rank(bits(unsigned[end])));
            }
        } else {
            for &cell in block {
                top = top.max(rank(cell));
            }
        }
        if top > best || is_nan(top) {
            (best, start) = (top, number * len);
        }
    }
    let block = &cells[start..cells.len().min(start + len)];
    if is_nan(best) {
        return start + block.iter().rposition(|cell| cell.unordered()).expect("the block has a NaN");
    }
    let mut first = u32::MAX;
    for (place, &cell) in block.iter().enumerate() {
        first = first.min(if rank(cell) == best { place as u32 } else { u32::MAX });
    }
    start + first as usize
}
