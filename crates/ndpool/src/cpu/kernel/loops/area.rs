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

/// Integers must have one lane, since vectors cannot multiply them. With `BYTES`, cells are `u8`s and lanes `f32`s.
pub(crate) struct SumAreas<L, const BYTES: bool = false>(PhantomData<L>);

impl<L: Weighable, const BYTES: bool> Kernel for SumAreas<L, BYTES> {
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
                    let x = x.min(len - V::LANES);
                    let first = src.add(if BYTES { x } else { x * size_of::<L>() });
                    let mut sum = load::<V, BYTES>(first).mul(head);
                    if last > 1 {
                        sum = sum.add_product(total::<V, BYTES>(first.offset(bins.src), bins.src, last - 1), inner);
                    }
                    if last > 0 {
                        sum = sum.add_product(load::<V, BYTES>(first.offset(last as isize * bins.src)), tail);
                    }
                    sum.store(dst.add(x * size_of::<L>()));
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
unsafe fn total<V: Vector, const BYTES: bool>(src: *const u8, stride: isize, cells: usize) -> V {
    // SAFETY: only those cells are loaded, and a level is read only while its bit says that it has been written.
    unsafe {
        if cells <= CHAIN {
            return chain::<V, BYTES>(src, stride, cells);
        }
        // Level `n` holds the sum of 2^n chains while bit `n` of their count is set.
        let (mut levels, chains) = ([const { std::mem::MaybeUninit::<V>::uninit() }; 48], cells.div_ceil(CHAIN));
        for number in 0..chains {
            let first = number * CHAIN;
            let mut sum = chain::<V, BYTES>(src.offset(first as isize * stride), stride, CHAIN.min(cells - first));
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
unsafe fn chain<V: Vector, const BYTES: bool>(src: *const u8, stride: isize, cells: usize) -> V {
    // SAFETY: only those cells are loaded.
    unsafe {
        let mut sum = load::<V, BYTES>(src);
        for cell in 1..cells {
            sum = sum.add(load::<V, BYTES>(src.offset(cell as isize * stride)));
        }
        sum
    }
}

/// # Safety
/// The processor has `V`, and there is a cell for each lane.
#[inline(always)]
unsafe fn load<V: Vector, const BYTES: bool>(src: *const u8) -> V {
    // SAFETY: that is this function's precondition.
    unsafe {
        if !BYTES {
            return V::load(src);
        }
        // The lowest bit of this float is worth 1, so adding a byte to its bits adds it to its value.
        let base = V::splat(Lane::with_bits(8_388_608f32.to_bits().into()));
        V::load_bytes(src).add_bits(base).sub(base)
    }
}
