//! Sums area bins along one axis, with vectors across it.
//!
//! ```text
//! for each bin, for x in 0..len:
//!     dst[bin][x] = sum(weight(bin, cell) * src[cell][x] for its cells)
//! ```
//!
//! Only a bin's first and last cell can be cut, and where the next bin starts follows from this one. So there is no table.

use crate::cpu::kernel::cursor::{Cursor, Loop};
use crate::cpu::kernel::prefetch::Prefetcher;
use crate::cpu::simd::{Kernel, Lane, Preconditions, Vector};
use crate::geometry::Areas;
use std::marker::PhantomData;

/// The cells that are added in one chain. Its rounding errors grow with its length, so longer ones become trees.
const CHAIN: usize = 16;

/// Valid if `len` fills a vector, and that many lanes are contiguous at each cell of the bins and at each result.
pub(crate) struct AreaArgs {
    /// At the first bin's first cell.
    pub at: Cursor,
    pub len: usize,
    /// The bins, with the strides of a cell and of a result.
    pub bins: Loop,
    pub areas: Areas,
    pub prefetcher: *mut Prefetcher,
}

impl Preconditions for AreaArgs {
    fn check(&self, lanes: usize) {
        assert!(self.len >= lanes && self.areas.phase < self.areas.cell);
    }
}

/// A lane in which weights are whole numbers.
pub(crate) trait Weighable: Lane {
    fn weight(length: usize) -> Self;
}

macro_rules! weighable {
    ($($type:ty),*) => {$(
        impl Weighable for $type {
            #[inline(always)]
            fn weight(length: usize) -> Self { length as i64 as Self }
        }
    )*};
}

weighable!(f32, f64, i64, i128);

/// Integers must have one lane, since vectors cannot multiply them.
pub(crate) struct SumAreas<L>(PhantomData<L>);

impl<L: Weighable> Kernel for SumAreas<L> {
    type Lane = L;
    type Args = AreaArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = L>>(args: &AreaArgs) {
        let AreaArgs { at, len, bins, areas: Areas { bin, cell, mut phase }, .. } = *args;
        let (mut src, mut dst, (whole, rest)) = (at.src, at.dst, (bin / cell, bin % cell));
        for _ in 0..bins.len {
            // The bin ends `end` into the cell that is `advance` further on.
            let carries = phase + rest >= cell;
            let (advance, end) = (whole + usize::from(carries), phase + rest - if carries { cell } else { 0 });
            let (last, tail) = if end == 0 { (advance - 1, cell) } else { (advance, end) };
            // SAFETY: the bin's cells are valid, and each vector is moved back until it fits in the run.
            unsafe {
                let [head, inner, tail] = [if last == 0 { bin } else { cell - phase }, cell, tail].map(L::weight);
                let (head, inner, tail) = (V::splat(head), V::splat(inner), V::splat(tail));
                for x in (0..len).step_by(V::LANES) {
                    let offset = x.min(len - V::LANES) * size_of::<L>();
                    let first = src.add(offset);
                    let mut sum = V::load(first).mul(head);
                    if last > 1 {
                        sum = sum.add_product(total::<V>(first.offset(bins.src), bins.src, last - 1), inner);
                    }
                    if last > 0 {
                        sum = sum.add_product(V::load(first.offset(last as isize * bins.src)), tail);
                    }
                    sum.store(dst.add(offset));
                }
                (*args.prefetcher).tick((last + 2) * len / V::LANES);
            }
            (src, dst, phase) = (src.wrapping_offset(advance as isize * bins.src), dst.wrapping_offset(bins.dst), end);
        }
    }
}

/// The sum of `cells` vectors, at least one, that are `stride` bytes apart.
///
/// # Safety
/// The processor has `V`, and they are all valid.
#[inline(always)]
unsafe fn total<V: Vector>(src: *const u8, stride: isize, cells: usize) -> V {
    // SAFETY: only those cells are loaded, and a level is read only while its bit says that it has been written.
    unsafe {
        if cells <= CHAIN {
            return chain(src, stride, cells);
        }
        // Level `n` holds the sum of 2^n chains while bit `n` of their count is set.
        let (mut levels, chains) = ([const { std::mem::MaybeUninit::<V>::uninit() }; 48], cells.div_ceil(CHAIN));
        for number in 0..chains {
            let first = number * CHAIN;
            let mut sum: V = chain(src.offset(first as isize * stride), stride, CHAIN.min(cells - first));
            let level = number.trailing_ones() as usize;
            for earlier in &levels[..level] {
                sum = sum.add(earlier.assume_init());
            }
            levels[level].write(sum);
        }
        let mut sum = V::splat(Lane::ZERO);
        for (level, partial) in levels.iter().enumerate().take(chains.ilog2() as usize + 1) {
            if chains >> level & 1 == 1 {
                sum = sum.add(partial.assume_init());
            }
        }
        sum
    }
}

/// # Safety
/// As for [`total`].
#[inline(always)]
unsafe fn chain<V: Vector>(src: *const u8, stride: isize, cells: usize) -> V {
    // SAFETY: only those cells are loaded.
    unsafe {
        let mut sum = V::load(src);
        for cell in 1..cells {
            sum = sum.add(V::load(src.offset(cell as isize * stride)));
        }
        sum
    }
}
