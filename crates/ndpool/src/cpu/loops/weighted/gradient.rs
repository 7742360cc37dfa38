//! The gradient of a stencil's weights.
//!
//! ```text
//! for each tap, for each plane, for each row, for x in 0..run.len:
//!     dst[tap][x] += src[x * step + tap] * src2[x]
//! ```
//!
//! The kernel takes a stencil's arguments, but `dst` holds `f64` totals, a tap's index is the offset of its own, and `src2` is what
//! must be contiguous. The totals do not move from row to row. They move along the run only if that is the channels.
//! If the constant is not 0, a gradient of 0 marks an empty window, whose cells add nothing even if they are not finite.

use super::by_rows;
use crate::array::DType;
use crate::cpu::loops::stencil::Stencils;
use crate::cpu::loops::stencil::kernel::{StencilArgs, load_in_order};
use crate::cpu::numbers::dispatch::with_real;
use crate::cpu::numbers::real::Real;
use crate::cpu::reducers::monoids::Sum;
use crate::cpu::reducers::total::Total;
use crate::cpu::schedule::maps::{Sinks, dtype_of};
use crate::cpu::schedule::writer::Block;
use crate::cpu::schedule::{Method, Scheduler};
use crate::cpu::simd::{Kernel, Vector};
use crate::cpu::tile::cursor::Cursor;
use crate::cpu::tile::location::Location;
use crate::cpu::tile::pass::Totals;
use crate::geometry::Axis;
use crate::ir::{Operation, Pass, Store, View};
use crate::op::Type;
use std::marker::PhantomData;
use std::ops::Range;

/// What the copies of the gradient may take in all, and how many of them there may be. Each is work for one thread.
const BYTES_OF_COPIES: usize = 4 << 20;
const FEWEST_COPIES: usize = 2;
const MOST_COPIES: usize = 128;

pub(crate) const METHOD: Method = Method { choices: &[], write };

/// Groups of tiles each add up their own copy of the gradient, and a second pass sums the copies.
fn write(scheduler: &mut Scheduler<'_>, pass: &Pass) -> Option<()> {
    let &Operation::Correlate { ref cells, ref upstream, ref weights, skips_zeros } = &pass.operation else {
        return None;
    };
    let [taps, channels] = weights.shape;
    let total = Type::Cell(DType::F64);
    let stencils = with_real!(dtype_of(cells.ty()), R => Stencils::across::<Correlate<R>>(scheduler.isa));
    let chain = [by_rows(stencils, weights, channels * total.size(), skips_zeros.into())];
    let [cells, upstream] = [cells, upstream].map(|expr| scheduler.compile(expr));
    let (mut writer, stages) = scheduler.start_taps(&pass.axes, &cells, &chain, &Sinks::of_state([]));
    let (cells, mut actions) = writer.load_taps(&cells, &chain, &stages);
    let upstream = writer.load(&upstream, Location::WINDOWS, chain[0].stencils.size);
    let upstream = writer.transpose(upstream, cells.location.transposed_at);

    let bytes = taps * channels * total.size();
    let groups = (BYTES_OF_COPIES / bytes).clamp(FEWEST_COPIES, MOST_COPIES).min(writer.pass.tiling.len());
    let copies = scheduler.arrays.temporary(&[groups, taps, channels], total);
    let mut totals =
        Block::in_array(&View { strides: weights.channel_strides.clone(), ..copies.clone() }, Location::WINDOWS);
    totals.location.transposed_at = cells.location.transposed_at;
    writer.push(Box::new(actions.remove(0)), cells, Some(upstream), &totals, None);
    writer.pass.totals = Some(Totals { array: copies.array, groups, bytes });
    scheduler.push(writer.into_pass());

    let axes = vec![Axis::blocks(1, groups), Axis::identity(taps), Axis::identity(channels)];
    let with_groups = |store: &Store| Store {
        view: View { strides: [&[0], &store.view.strides[..]].concat(), ..store.view.clone() },
        ..store.clone()
    };
    scheduler.pass(&Pass::new(axes, Operation::sum(copies.into()), |_| pass.stores.iter().map(with_groups).collect()));
    Some(())
}

struct Correlate<R>(PhantomData<R>);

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
    let at = at.advanced(&args.run, columns.start);
    let mut lanes = [R::ZERO; 16];
    // SAFETY: the caller vouches for the columns, and no vector has more than sixteen float lanes.
    unsafe {
        let mut total = Total::<Sum<R>, V, 1>::new();
        let zero = V::splat(R::ZERO);
        for row in 0..args.rows.len {
            for vector in 0..columns.len() / V::LANES {
                let at = at.advanced(&args.rows, row).advanced(&args.run, vector * V::LANES);
                total.open();
                let mut cells = load_in_order::<V, STRIDE>(at.src, 0);
                let upstream = V::load(at.src2);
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
