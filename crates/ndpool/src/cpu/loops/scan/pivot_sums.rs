//! The [`Moments`] of windows along one line, from [running totals](super::prefixes) that need no division.
//!
//! They are plain sums of each cell's distance from a *centre*, and of its square. The centre is a cell at the pivot, which
//! all windows of a group hold, so a large offset costs no digits. A centre that lies far from the others would. The sums
//! show that, and van Herk's kernel then does that group again.

use super::kernel::Ends;
use super::prefixes::{CHAIN, LineArgs};
use super::step::Lines;
use super::van_herk::group_len;
use crate::cpu::numbers::lanes::Lanes;
use crate::cpu::numbers::real::Real;
use crate::cpu::reducers::total::settled_sum;
use crate::cpu::simd::{Kernel, One, Vector};
use crate::cpu::tile::cursor::{Cursor, Loop};
use crate::op::reductions::variance::Moments;
use crate::op::{MAX_FIELDS, RecordState};
use std::marker::PhantomData;
use std::ops::Range;

/// The sums of some cells' distances and of the squares of those, and their count or weight. Where each cell counts once, only
/// the first two *fields* are kept.
pub(super) type Sums<const FIELDS: usize = 3> = [f64; FIELDS];

/// The squares from the centre may be so many times those from the mean.
const MOST_CANCELLED: f64 = 16.0;
/// The windows whose divisions and roots are under way at once. It is a multiple of any vector's lanes.
const BATCH: usize = 32;
/// The chains that the compiler makes a vector of.
const SIDE_BY_SIDE: usize = 8;

/// For cells or states of type `R`.
pub(super) struct PivotSums<R>(PhantomData<R>);

impl<R: Real> Kernel for PivotSums<R> {
    type Lane = f64;
    type Args = LineArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = f64>>(args: &LineArgs) {
        // SAFETY: the scanner and the list outlive the call.
        let (scanner, all) = unsafe { (&*args.scanner, &*args.windows) };
        let ends = scanner.step.first.ends.expect("it is a scan of formulas");
        let mut batch = [[0.0; BATCH]; 3];
        for plane in 0..args.planes.len {
            let mut at = args.at.advanced(&args.planes, plane);
            let mut windows = all;
            while !windows.is_empty() {
                let group;
                (group, windows) = windows.split_at(group_len(windows));
                // SAFETY: the group's windows have their cells, of the kind that the ends say, and their results.
                unsafe {
                    let cells = at.src.cast::<R>();
                    let results = at.dst.cast::<R>();
                    let is_accurate = if ends.reads_cells && !ends.skips_nan {
                        let centre = sum_sides::<R, true, false, 2>(args, cells, group);
                        store_windows::<R, V, 2>(args, group, centre, ends, &mut batch, results)
                    } else {
                        let centre = match ends.reads_cells {
                            true => sum_sides::<R, true, true, 3>(args, cells, group),
                            false => sum_sides::<R, false, false, 3>(args, cells, group),
                        };
                        store_windows::<R, V, 3>(args, group, centre, ends, &mut batch, results)
                    };
                    if !is_accurate {
                        scanner.call(
                            &scanner.step.first,
                            Lines { at, planes: Loop::ONCE, along: args.along, across: 1 },
                            group,
                        );
                    }
                }
                at = Cursor::new(at.src, at.dst.wrapping_offset(args.along.dst * group.len() as isize));
            }
        }
    }
}

/// The count, the mean and the squares of a cell, or else of a state. One that counts for nothing has `filler` as its mean.
///
/// # Safety
/// It is valid.
#[inline(always)]
unsafe fn state<R: Real, const CELLS: bool, const SKIPS_NAN: bool>(line: *const R, at: usize, filler: f64) -> [f64; 3] {
    // SAFETY: a state has these fields.
    let field = |field: usize| unsafe { (*line.add(if CELLS { at } else { MAX_FIELDS * at + field })).to_f64() };
    let [count, mean, squares] = if CELLS { [1.0, field(0), 0.0] } else { [field(0), field(1), field(2)] };
    let counts = if CELLS { !SKIPS_NAN || !mean.is_nan() } else { count > 0.0 };
    // Bits, since the compiler would branch on floats.
    let select =
        |own: f64, other: f64| f64::from_bits(std::hint::select_unpredictable(counts, own.to_bits(), other.to_bits()));
    [select(count, 0.0), select(mean, filler), squares]
}

/// Writes the running sums on both sides of a group's pivot into the rooms, and returns their centre.
///
/// # Safety
/// The group's cells are valid.
#[inline(always)]
unsafe fn sum_sides<R: Real, const CELLS: bool, const SKIPS_NAN: bool, const FIELDS: usize>(
    args: &LineArgs,
    line: *const R,
    group: &[Range<usize>],
) -> f64 {
    let (pivot, sides) = (group[0].end, args.sides::<Sums<FIELDS>>(group));
    // SAFETY: the sides are the group's cells, and `sides` has checked the rooms.
    unsafe {
        let nearest = group[0].clone().rev().chain(pivot..pivot + sides[1].0);
        let mut means = nearest.map(|at| state::<R, CELLS, SKIPS_NAN>(line, at, f64::NAN)[1]);
        let centre = means.find(|mean| mean.is_finite()).unwrap_or(0.0);
        let sums_at = |cell: usize| {
            let [count, mean, squares] = state::<R, CELLS, SKIPS_NAN>(line, cell, centre);
            let distance = mean - centre;
            if CELLS {
                [distance, distance * distance, count]
            } else {
                [count * distance, count * distance * distance + squares, count]
            }
        };
        for (side, (len, totals)) in sides.into_iter().enumerate() {
            let (mut cell, step) = if side == 0 { (pivot, usize::MAX) } else { (pivot.wrapping_sub(1), 1) };
            // The chains so far, and what rounding has taken from those.
            let (mut earlier, mut lost, mut done) = ([0.0; FIELDS], [0.0; FIELDS], 0);
            // The cells that all the windows have need no running sums, so their chains go side by side.
            while side == 0 && done + SIDE_BY_SIDE * CHAIN <= pivot - group[group.len() - 1].start {
                (cell, done) = (cell - SIDE_BY_SIDE * CHAIN, done + SIDE_BY_SIDE * CHAIN);
                for field in 0..FIELDS {
                    let mut chains = [0.0; SIDE_BY_SIDE];
                    for link in 0..CHAIN {
                        for chain in 0..SIDE_BY_SIDE {
                            chains[chain] += sums_at(cell + link * SIDE_BY_SIDE + chain)[field];
                        }
                    }
                    let all = chains.iter().fold(lost[field], |all, chain| all + chain);
                    [One(earlier[field]), One(lost[field])] = settled_sum(One(earlier[field]), One(all));
                }
            }
            totals.add(done).write(earlier);
            while done < len {
                let mut chain = lost;
                for at in done..len.min(done + CHAIN) {
                    cell = cell.wrapping_add(step);
                    let (sums, mut total) = (sums_at(cell), earlier);
                    for field in 0..FIELDS {
                        chain[field] += sums[field];
                        total[field] += chain[field];
                    }
                    totals.add(at + 1).write(total);
                }
                for field in 0..FIELDS {
                    [One(earlier[field]), One(lost[field])] = settled_sum(One(earlier[field]), One(chain[field]));
                }
                done += CHAIN;
            }
        }
        centre
    }
}

/// Stores the state or the result of each window of a group. Returns whether they are all accurate.
///
/// # Safety
/// The processor has `V`. The rooms have the group's running sums, and its results are valid.
#[inline(always)]
unsafe fn store_windows<R: Real, V: Vector<Lane = f64>, const FIELDS: usize>(
    args: &LineArgs,
    group: &[Range<usize>],
    centre: f64,
    ends: Ends,
    batch: &mut [[f64; BATCH]; 3],
    mut results: *mut R,
) -> bool {
    let (pivot, [(_, before), (_, after)]) = (group[0].end, args.sides::<Sums<FIELDS>>(group));
    // SAFETY: each window has a running sum on either side, and the batch is a whole number of vectors.
    unsafe {
        let (zero, one) = (V::splat(0.0), V::splat(1.0));
        for windows in group.chunks(BATCH) {
            for (place, window) in windows.iter().enumerate() {
                let (before, after) = (&*before.add(pivot - window.start), &*after.add(window.end - pivot));
                let sum = |field: usize| before[field % FIELDS] + after[field % FIELDS];
                let count = if FIELDS == 3 { sum(2) } else { (window.end - window.start) as i64 as f64 };
                (batch[0][place], batch[1][place], batch[2][place]) = (count, sum(0), sum(1));
            }
            for field in batch.iter_mut() {
                field[windows.len()..windows.len().next_multiple_of(V::LANES)].fill(0.0);
            }
            for first in (0..windows.len()).step_by(V::LANES) {
                let fields = [&raw mut batch[0][first], &raw mut batch[1][first], &raw mut batch[2][first]];
                let (count, sum, raw) =
                    (V::load(fields[0].cast()), V::load(fields[1].cast()), V::load(fields[2].cast()));
                let shift = sum.div(count.select(count.exceeds(zero), one));
                let squares = raw.sub(sum.mul(shift));
                if V::any(raw.mul(V::splat(1.0 / MOST_CANCELLED)).exceeds(squares)) {
                    return false;
                }
                let mean = V::splat(centre).add(shift).select(count.exceeds(zero), zero);
                let state = [Lanes(count), Lanes(mean), Lanes(squares), Lanes(zero)];
                if ends.finishes {
                    Moments::result(state, ends.parameters).0.store(fields[0].cast());
                } else {
                    mean.store(fields[1].cast());
                    squares.store(fields[2].cast());
                }
            }
            if ends.finishes {
                for (place, &result) in batch[0][..windows.len()].iter().enumerate() {
                    results.add(place).write(R::of(result));
                }
                results = results.add(windows.len());
                continue;
            }
            for place in 0..windows.len() {
                let state = [R::of(batch[0][place]), R::of(batch[1][place]), R::of(batch[2][place]), R::ZERO];
                results.cast::<[R; MAX_FIELDS]>().write(state);
                results = results.add(MAX_FIELDS);
            }
        }
    }
    true
}
