//! The gradient of a stencil's weights.
//!
//! ```text
//! for each tap, for each plane, for each row, for x in 0..run.len:
//!     dst[tap][x] += src[x * step + tap] * src2[x]
//! ```
//!
//! It takes a stencil's arguments, but `dst` holds `f64` totals, a tap's index is the offset of its own, and `src2` is what
//! must be contiguous. The totals do not move from row to row. They move along the run only if that is the channels.
//! If the constant is not 0, a gradient of 0 marks an empty window, whose cells add nothing even if they are not finite.

use super::monoids::Sum;
use crate::cpu::kernel::cursor::Cursor;
use crate::cpu::kernel::loops::stencil::{StencilArgs, load_in_order};
use crate::cpu::kernel::loops::total::Total;
use crate::cpu::kernel::numbers::real::Real;
use crate::cpu::simd::{Kernel, Vector};
use std::marker::PhantomData;
use std::ops::Range;

pub(crate) struct Correlate<R>(PhantomData<R>);

impl<R: Real> Kernel for Correlate<R> {
    type Lane = R;
    type Args = StencilArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = R>>(args: &StencilArgs) {
        // SAFETY: `STRIDE` is the run's, and one lane takes any stride.
        unsafe {
            if V::LANES > 1 && args.run.src != size_of::<R>() as isize {
                walk::<R, V, 2>(args)
            } else {
                walk::<R, V, 1>(args)
            }
        }
    }
}

/// # Safety
/// As for [`Kernel::run`], and the run's cells are `STRIDE` apart unless `V` has one lane.
#[inline(always)]
unsafe fn walk<R: Real, V: Vector<Lane = R>, const STRIDE: usize>(args: &StencilArgs) {
    let StencilArgs { at, planes, run, .. } = *args;
    let whole = run.len - run.len % V::LANES;
    let together = if run.dst == 0 { whole } else { V::LANES };
    // SAFETY: the whole vectors end at or before `run.len`, and so does the last, which is moved back.
    unsafe {
        for plane in 0..planes.len {
            for tap in &*args.taps {
                let at = at.advanced(&planes, plane);
                let at = Cursor { src: at.src.offset(tap.offset), dst: at.dst.offset(tap.tap_index as isize), ..at };
                for x in (0..whole).step_by(together) {
                    add_columns::<R, V, STRIDE>(args, at, x..x + together, 0);
                }
                if whole < run.len {
                    add_columns::<R, V, STRIDE>(args, at, run.len - V::LANES..run.len, whole + V::LANES - run.len);
                }
            }
        }
    }
}

/// Adds the products in some whole vectors of every row to the totals, except for the lanes that are `done`.
///
/// # Safety
/// As for [`walk`], and the columns lie inside the run.
#[inline(always)]
unsafe fn add_columns<R: Real, V: Vector<Lane = R>, const STRIDE: usize>(
    args: &StencilArgs,
    at: Cursor,
    columns: Range<usize>,
    done: usize,
) {
    let (at, mut lanes) = (at.advanced(&args.run, columns.start), [R::ZERO; 16]);
    // SAFETY: the caller vouches for the columns, and no vector has more than sixteen float lanes.
    unsafe {
        let (mut total, zero) = (Total::<Sum<R>, V, 1>::new(), V::splat(R::ZERO));
        for row in 0..args.rows.len {
            for vector in 0..columns.len() / V::LANES {
                let at = at.advanced(&args.rows, row).advanced(&args.run, vector * V::LANES);
                total.open();
                let (mut cells, upstream) = (load_in_order::<V, STRIDE>(at.src, 0), V::load(at.src2));
                if args.setting.constant != 0 {
                    cells = zero.select(upstream.equals(zero), cells);
                }
                total.add(0, cells.mul(upstream));
            }
        }
        total.store(lanes.as_mut_ptr().cast());
        for (lane, sum) in lanes[..V::LANES].iter().enumerate().skip(done) {
            *at.advanced(&args.run, lane).dst.cast::<f64>() += sum.to_f64();
        }
    }
}
