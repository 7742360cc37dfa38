//! Reduces windows of stride 1 and a few dozen cells along one axis, with vectors that lie across it.
//!
//! It is [van Herk's method](super::van_herk) for equal windows, which need no list. The parts before a pivot wait on
//! the stack, so each result is written once, and finished.

use super::folding::{Folding, any_nan, check_nan, fast_path_first};
use super::slide::{Slide, SlideArgs};
use crate::cpu::kernel::cursor::Cursor;
use crate::cpu::simd::{Kernel, Lane, Vector};
use std::marker::PhantomData;
use std::mem::MaybeUninit;

/// A sum of a window is up to one chain of additions, whose error this bounds.
pub(crate) const MAX_BLOCK_KERNEL: usize = 32;

/// The slide's kernel is at most [`MAX_BLOCK_KERNEL`], and `len` fills a vector. It has no taps.
pub(crate) struct Blocks<F>(PhantomData<F>);

impl<F: Folding> Kernel for Blocks<F> {
    type Lane = F::Lane;
    type Args = SlideArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = F::Lane>>(args: &SlideArgs) {
        let last = (args.len - V::LANES) * size_of::<F::Lane>();
        for plane in 0..args.planes.len {
            let (at, mut x) = (args.at.advanced(&args.planes, plane), 0);
            // SAFETY: the last vectors of a strip are moved back until they fit in `len`.
            unsafe {
                while V::LANES > 1 && x + 2 * V::BYTES < last {
                    let vectors = [x, x + V::BYTES, x + 2 * V::BYTES, (x + 3 * V::BYTES).min(last)];
                    fast_path_first!(F, fast => strip::<F, V, 4>(args, at, vectors, fast));
                    x += 4 * V::BYTES;
                }
                while x < last + V::BYTES {
                    fast_path_first!(F, fast => strip::<F, V, 2>(args, at, [x.min(last), (x + V::BYTES).min(last)], fast));
                    x += 2 * V::BYTES;
                }
            }
        }
    }
}

/// Reduces the vectors at these offsets. Returns whether the fast path may have lost a NaN.
///
/// # Safety
/// As for [`Kernel::run`], and each vector lies inside `len`.
#[inline(always)]
unsafe fn strip<F: Folding, V: Vector<Lane = F::Lane>, const U: usize>(
    args: &SlideArgs,
    at: Cursor,
    vectors: [usize; U],
    fast: bool,
) -> bool {
    let (Slide { along, kernel, lead, cells }, mut dst) = (args.slide, at.dst);
    // SAFETY: only real cells are read. A window has one, so its part before the pivot has been written.
    unsafe {
        let (identity, constant) = (V::splat(F::IDENTITY), V::splat(Lane::with_bits(args.setting.constant)));
        let (mut before, mut sums) = ([MaybeUninit::<[V; U]>::uninit(); MAX_BLOCK_KERNEL], [V::splat(Lane::ZERO); U]);
        let prefetcher = &mut *args.prefetcher;
        macro_rules! take {
            ($totals:ident, $cell:expr) => {
                let src = at.src.offset($cell as isize * along.src);
                for index in 0..U {
                    let cell = V::load(src.add(vectors[index]));
                    check_nan(&mut sums[index], cell);
                    $totals[index] = F::combine($totals[index], F::enter(cell, constant, fast), fast);
                }
            };
        }
        let mut first = 0;
        while first < along.len {
            let (pivot, padding) = (first + kernel - lead, lead.saturating_sub(first));
            let mut totals = [identity; U];
            for cell in (pivot + padding - kernel..pivot.min(cells)).rev() {
                take!(totals, cell);
                before.get_unchecked_mut(cell + kernel - pivot).write(totals);
            }
            totals = [identity; U];
            for window in 0..kernel.min(along.len - first) {
                let before = before.get_unchecked(window.max(padding)).assume_init();
                for index in 0..U {
                    let total = F::combine(before[index], totals[index], fast);
                    F::finish(total, constant, fast, &args.setting).store(dst.add(vectors[index]));
                }
                dst = dst.wrapping_offset(along.dst);
                if pivot + window < cells {
                    take!(totals, pivot + window);
                }
                prefetcher.tick(if V::LANES > 1 { 3 * U } else { 0 });
            }
            first += kernel;
        }
        fast && any_nan(&sums)
    }
}
