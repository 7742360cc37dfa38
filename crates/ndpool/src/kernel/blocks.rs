//! Reduces windows of stride 1 and a few dozen cells along one axis, with vectors that lie across it.
//!
//! It is the method of a [`scan`](super::scan), where equal windows need no table. The parts before a pivot wait on
//! the stack, so each result is written once, and finished.

use super::Cursor;
use super::fold::{Folding, any_nan, watch};
use super::slide::{Slide, SlideArgs, hastily};
use crate::simd::{Kernel, Lane, Vector};
use std::marker::PhantomData;
use std::mem::MaybeUninit;

/// A sum of a window is up to one chain of additions, whose error this bounds.
pub(crate) const MAX_KERNEL: usize = 32;

/// The slide's kernel is at most [`MAX_KERNEL`], and `len` fills a vector. It has no taps.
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
                    hastily!(F, hasty => strip::<F, V, 4>(args, at, vectors, hasty));
                    x += 4 * V::BYTES;
                }
                while x < last + V::BYTES {
                    hastily!(F, hasty => strip::<F, V, 2>(args, at, [x.min(last), (x + V::BYTES).min(last)], hasty));
                    x += 2 * V::BYTES;
                }
            }
        }
    }
}

/// Reduces the vectors at these offsets. Returns whether haste may have lost a NaN.
#[inline(always)]
unsafe fn strip<F: Folding, V: Vector<Lane = F::Lane>, const U: usize>(
    args: &SlideArgs,
    at: Cursor,
    vectors: [usize; U],
    hasty: bool,
) -> bool {
    let (Slide { along, kernel, lead, cells }, mut to) = (args.slide, at.to);
    // SAFETY: only real cells are read. A window has one, so its part before the pivot has been written.
    unsafe {
        let (identity, constant) = (V::splat(F::IDENTITY), V::splat(Lane::with_bits(args.setting.constant)));
        let (mut before, mut sums) = ([MaybeUninit::<[V; U]>::uninit(); MAX_KERNEL], [V::splat(Lane::ZERO); U]);
        let ahead = &mut *args.ahead;
        macro_rules! take {
            ($totals:ident, $cell:expr) => {
                let from = at.from.offset($cell as isize * along.from);
                for index in 0..U {
                    let cell = V::load(from.add(vectors[index]));
                    watch(&mut sums[index], cell);
                    $totals[index] = F::combine($totals[index], F::enter(cell, constant, hasty), hasty);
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
                    let total = F::combine(before[index], totals[index], hasty);
                    F::finish(total, constant, hasty, &args.setting).store(to.add(vectors[index]));
                }
                to = to.wrapping_offset(along.to);
                if pivot + window < cells {
                    take!(totals, pivot + window);
                }
                ahead.tick(if V::LANES > 1 { 3 * U } else { 0 });
            }
            first += kernel;
        }
        hasty && any_nan(&sums)
    }
}
