//! The stencil of a weighted sum.

use super::by_rows;
use crate::cpu::loops::fold::field::Field;
use crate::cpu::loops::stencil::Stencils;
use crate::cpu::loops::stencil::kernel::{Stencil, StencilArgs, Tap, TapReducer, load, load_in_order, store, walk};
use crate::cpu::loops::stencil::shuffled::{Column, GroupShape, LineReducer, ShuffledLoop, permuted};
use crate::cpu::numbers::dispatch::with_real;
use crate::cpu::numbers::real::Real;
use crate::cpu::reducers::folding::Setting;
use crate::cpu::reducers::monoids::Sum;
use crate::cpu::reducers::total::Total;
use crate::cpu::reducers::unroll::each_vector;
use crate::cpu::schedule::maps::{Sinks, dtype_of};
use crate::cpu::schedule::writer::Block;
use crate::cpu::schedule::{Method, Scheduler};
use crate::cpu::simd::{Kernel, Shuffle, Vector};
use crate::cpu::tile::cursor::{Cursor, Loop};
use crate::cpu::tile::location::Location;
use crate::geometry::Axis;
use crate::ir::{Expr, Operation, Pass, Summation, View};
use crate::op::Function;
use std::marker::PhantomData;

pub(crate) const METHOD: Method = Method { choices: &[], write };

fn write(scheduler: &mut Scheduler<'_>, pass: &Pass) -> Option<()> {
    let Operation::Weigh { sums, weights } = &pass.operation else { return None };
    if let Summation::Scipy(_) = sums.summation {
        return None;
    }
    let axes = &pass.axes;
    let real = sums.fields[0].ty();
    let [taps, channels] = weights.shape;
    // The weights are first copied into a table with a row for each tap and a column for each channel.
    let mut table = |counts: bool| {
        let table = scheduler.arrays.temporary(&weights.shape, real);
        let given =
            Expr::from(weights.view.clone()).convert(real).apply(counts.then(|| Function::IsKept(dtype_of(real))));
        let given = Field::new(scheduler.compile(&given), real, scheduler.summing(real));
        scheduler.split_fold(&weights.shape.map(Axis::identity), &[given], &Sinks::of_state([table.clone()]));
        View { strides: weights.channel_strides.clone(), ..table }
    };
    let (given, ones) = (table(false), sums.counts.then(|| table(true)));

    let last = axes.len() - 1;
    let row = channels * real.size();
    let no_edges = weights.tap_strides[last].is_some() && !axes[last].is_identity() && axes[last].has_no_edges();
    let shuffles = no_edges && taps <= WEIGHTS_CHAIN && i32::try_from(taps * row).is_ok();
    let isa = scheduler.isa;
    let stencils = with_real!(dtype_of(real), R => match sums.summation {
        Summation::Nonzero => Stencils::across::<WeighNonzero<R>>(isa),
        _ => Stencils::across::<Weigh<R>>(isa).with(ShuffledLoop::new::<Weigh<R>>(isa).filter(|_| shuffles)),
    });
    let chain = [by_rows(stencils, weights, row, 0)];
    let fields: Vec<_> = sums.fields.iter().map(|cells| scheduler.compile(cells)).collect();
    let sinks = scheduler.sinks(pass, &|_| None);
    let (mut writer, stages) = scheduler.start_taps(axes, &fields[0], &chain, &sinks);
    writer.pass.cycles *= fields.len() as f32;
    let weigh = |(field, cells)| {
        let (cells, mut steps) = writer.load_taps(cells, &chain, &stages);
        let table =
            Block::in_array(ones.as_ref().filter(|_| sums.is_count(field)).unwrap_or(&given), Location::WINDOWS);
        let dst = writer.block(real.size(), Location::WINDOWS, cells.location.transposed_at);
        writer.push(Box::new(steps.remove(0)), cells, Some(table), &dst, None);
        dst
    };
    let state = fields.iter().enumerate().map(weigh).collect();
    scheduler.push(writer.finish(state, &sinks));
    Some(())
}

/// A tap's index is the offset of its weight in the second operand, which is contiguous along the run or does not move.
/// With `NONZERO`, the cell under a weight of 0 is left out, whatever it holds.
struct Weigh<R, const NONZERO: bool = false>(PhantomData<R>);

/// Has only the loop for any number of taps.
struct WeighNonzero<R>(PhantomData<R>);

impl<R: Real> Kernel for WeighNonzero<R> {
    type Lane = R;
    type Args = StencilArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = R>>(args: &StencilArgs) {
        // SAFETY: the stride is the run's, and one lane takes any.
        unsafe {
            if V::LANES > 1 && args.run.src != size_of::<R>() as isize {
                walk::<Weigh<R, true>, V, 1, 2>(args, &*args.taps)
            } else if const { V::UNROLLS } {
                walk::<Weigh<R, true>, V, 4, 1>(args, &*args.taps)
            } else {
                walk::<Weigh<R, true>, V, 1, 1>(args, &*args.taps)
            }
        }
    }
}

/// The rows and vectors of a block of windows that load each weight once.
const ROWS: usize = 4;
const WIDTH: usize = 2;

impl<R: Real> Kernel for Weigh<R> {
    type Lane = R;
    type Args = StencilArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = R>>(args: &StencilArgs) {
        let StencilArgs { at, planes, rows, run, .. } = *args;
        let contiguous = [run.src, run.src2] == [size_of::<R>() as isize; 2] && run.len >= WIDTH * V::LANES;
        let shares = V::LANES > 1 && contiguous && rows.src2 == 0 && args.taps.len() <= WEIGHTS_CHAIN;
        let blocked = if shares { rows.len - rows.len % ROWS } else { 0 };
        // SAFETY: the blocks and the rest make up the rows, and a block is moved back until it fits in the run.
        unsafe {
            for plane in 0..if blocked > 0 { planes.len } else { 0 } {
                for row in (0..blocked).step_by(ROWS) {
                    for x in (0..run.len).step_by(WIDTH * V::LANES) {
                        let at = at.advanced(&planes, plane).advanced(&rows, row);
                        block::<R, V>(at.advanced(&run, x.min(run.len - WIDTH * V::LANES)), &rows, &*args.taps);
                        (*args.prefetcher).tick(ROWS * WIDTH * (args.taps.len() + 1));
                    }
                }
            }
            let rest = Loop { len: rows.len - blocked, ..rows };
            Stencil::<Self>::run::<V>(&StencilArgs { at: at.advanced(&rows, blocked), rows: rest, ..*args });
        }
    }
}

/// # Safety
/// The processor has `V`. A block of vectors is valid at each tap and at the output, and so are its weights.
#[inline(always)]
unsafe fn block<R: Real, V: Vector<Lane = R>>(at: Cursor, rows: &Loop, taps: &[Tap]) {
    // SAFETY: the caller vouches for the block at each tap and at the output, and for its weights.
    unsafe {
        let mut sums = [[V::splat(R::ZERO); WIDTH]; ROWS];
        for tap in taps {
            for index in 0..WIDTH {
                let weights = load::<V, 1>(at.src2.offset(tap.tap_index as isize), index);
                for row in 0..ROWS {
                    let cells = load::<V, 1>(at.advanced(rows, row).src.offset(tap.offset), index);
                    sums[row][index] = sums[row][index].add_product(weights, cells);
                }
            }
        }
        for row in 0..ROWS {
            for index in 0..WIDTH {
                store::<V, 1>(sums[row][index], at.advanced(rows, row).dst, index);
            }
        }
    }
}

impl<R: Real, const NONZERO: bool> TapReducer for Weigh<R, NONZERO> {
    type Lane = R;

    #[inline(always)]
    unsafe fn reduce<V: Vector<Lane = R>, const U: usize, const STRIDE: usize>(
        at: Cursor,
        run: &Loop,
        taps: &[Tap],
        _: &Setting,
    ) -> bool {
        // SAFETY: the caller vouches for the vectors, and weights that stand still are shared.
        unsafe {
            if run.src2 == 0 {
                weigh::<R, V, U, STRIDE, true, NONZERO>(at, taps)
            } else {
                weigh::<R, V, U, STRIDE, false, NONZERO>(at, taps)
            }
        }
        true
    }
}

/// For a line that has no edges and one channel, so that a column has the same tap index, and weight, in every lane.
impl<R: Real> LineReducer for Weigh<R> {
    #[inline(always)]
    unsafe fn reduce_group<V: Shuffle<Lane = R>, const U: usize, const N: usize>(
        at: Cursor,
        along: &Loop,
        group: &GroupShape,
        columns: &[Column],
        taps: &[Tap],
        _: &Setting,
    ) -> bool {
        each_vector!(index < U, {
            // SAFETY: the caller vouches for the group at each position and tap, and for the weight that each tap index names.
            unsafe {
                let at = at.advanced(along, index);
                let mut sum = V::splat(R::ZERO);
                for tap in taps {
                    let line: [V; N] = group.load(at.src.wrapping_offset(tap.offset));
                    for column in columns {
                        let weight = at
                            .src2
                            .offset((tap.tap_index + column.tap_indices.first::<R>().bits()) as isize)
                            .cast::<R>();
                        sum = sum.add_product(V::splat(*weight), permuted(line, column.indices.load()));
                    }
                }
                sum.store_some(at.dst, group.results);
            }
        });
        true
    }
}

/// The products that are summed in one chain.
const WEIGHTS_CHAIN: usize = 16;

/// # Safety
/// `U` vectors are valid at each tap and at the output, and so are their weights: one for all lanes if `SHARED`.
#[inline(always)]
unsafe fn weigh<
    R: Real,
    V: Vector<Lane = R>,
    const U: usize,
    const STRIDE: usize,
    const SHARED: bool,
    const NONZERO: bool,
>(
    at: Cursor,
    taps: &[Tap],
) {
    // SAFETY: each chain has some of the taps, and the output has `U` vectors.
    unsafe {
        let (first, rest) = taps.split_at(taps.len().min(WEIGHTS_CHAIN));
        let mut sums = chain::<R, V, U, STRIDE, SHARED, NONZERO>(at, first);
        if !rest.is_empty() {
            let mut total = Total::<Sum<R>, V, U>::new();
            for taps in rest.chunks(WEIGHTS_CHAIN) {
                total.open();
                for (index, sum) in chain::<R, V, U, STRIDE, SHARED, NONZERO>(at, taps).into_iter().enumerate() {
                    total.add(index, sum);
                }
            }
            for (index, sum) in sums.iter_mut().enumerate() {
                *sum = sum.add(total.value(index));
            }
        }
        for (index, &sum) in sums.iter().enumerate() {
            if SHARED { store::<V, STRIDE>(sum, at.dst, index) } else { store::<V, 1>(sum, at.dst, index) }
        }
    }
}

/// # Safety
/// As for [`weigh`].
#[inline(always)]
unsafe fn chain<
    R: Real,
    V: Vector<Lane = R>,
    const U: usize,
    const STRIDE: usize,
    const SHARED: bool,
    const NONZERO: bool,
>(
    at: Cursor,
    taps: &[Tap],
) -> [V; U] {
    // SAFETY: the caller vouches for `U` vectors at each tap, and for their weights.
    unsafe {
        let zero = V::splat(R::ZERO);
        let mut sums = [zero; U];
        for tap in taps {
            let cells = at.src.offset(tap.offset);
            let weights = at.src2.offset(tap.tap_index as isize);
            if NONZERO && SHARED && weights.cast::<R>().read() == R::ZERO {
                continue;
            }
            for (index, sum) in sums.iter_mut().enumerate() {
                *sum = if SHARED {
                    sum.add_product(V::splat(weights.cast::<R>().read()), load::<V, STRIDE>(cells, index))
                } else {
                    let (weights, cells) = (load::<V, 1>(weights, index), load_in_order::<V, STRIDE>(cells, index));
                    // No weight of a mean is negative.
                    sum.add_product(weights, if NONZERO { cells.select(weights.exceeds(zero), zero) } else { cells })
                };
            }
        }
        sums
    }
}
