//! The quantiles or modes of large windows, in one plane of a tile.
//!
//! Windows that overlap little are gathered one by one, and a median is selected in linear time. Where they overlap
//! much, the plane is sorted once and a [`SlidingHistogram`] slides over it, so a window costs only the cells that it gains and
//! loses.

use super::histogram::{BLOCK, Ordered, RankHistogram, SlidingHistogram, Stepper, Tournament};
use super::query::{RankQuery, least_nan};
use super::sides::{Comb, Places, Row, Side, each_line, each_window};
use crate::array::PerAxis;
use crate::cpu::kernel::numbers::order::Bits;
use crate::cpu::simd::Preconditions;
use crate::cpu::threads::Checkpoint;
use crate::cpu::tuning::STEPPED_CELLS;
use crate::geometry::Span;
use std::ops::Range;

/// Valid if the plane's cells and results are, and `room` has the bytes that the kernel needs, aligned to 16.
pub(crate) struct RanksArgs {
    pub src: *const u8,
    pub dst: *mut u8,
    /// There is at least one. A histogram slides along the last.
    pub sides: *const [Side],
    /// Those of the footprint, or none for a box.
    pub rows: *const [Row],
    pub query: RankQuery,
    pub room: *mut u8,
    pub checkpoint: *mut Checkpoint,
}

/// Moves a range forward, and returns what it has lost and gained.
#[inline(always)]
pub(super) fn advance(held: &mut Range<usize>, next: Range<usize>) -> (Range<usize>, Range<usize>) {
    let Range { start, end } = std::mem::replace(held, next.clone());
    (start..end.min(next.start), end.max(next.start)..next.end)
}

impl Preconditions for RanksArgs {
    fn check(&self, _: usize) {
        assert!(!self.sides.is_empty() && self.room.addr().is_multiple_of(16));
    }
}

/// From this many keys on, a sort or a selection takes long enough that it must stop when the call is interrupted.
const LONG_SORT: usize = 1 << 20;
/// About what it takes to compare, copy or count a key.
const KEY_CYCLES: usize = 8;

/// The bytes of room that [`slide_histogram`] needs, for a plane of this many keys of this size.
pub(crate) fn sliding_room(cells: usize, size: usize) -> usize {
    // For each cell: a key with its position, its level, two counts and an offset.
    (cells.max(256) + BLOCK) * (2 * size.max(4) + 28)
}

/// Visits every sum of one offset from each comb.
fn each_offset(combs: &[Comb], base: isize, checkpoint: &mut Checkpoint, visit: &mut impl FnMut(isize)) {
    match *combs {
        [] => visit(base),
        [(first, len, step)] if len > LONG_SORT => {
            for start in (0..len).step_by(LONG_SORT) {
                each_offset(
                    &[(first + start as isize * step, LONG_SORT.min(len - start), step)],
                    base,
                    checkpoint,
                    visit,
                );
            }
        }
        [(first, len, step)] => {
            checkpoint.pass(len * KEY_CYCLES);
            (0..len as isize).for_each(|at| visit(base + first + at * step));
        }
        [(first, len, step), ref rest @ ..] => {
            (0..len as isize).for_each(|at| each_offset(rest, base + first + at * step, checkpoint, visit));
        }
    }
}

/// Sorts items by a key.
fn sort<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    if items.len() < LONG_SORT { items.sort_unstable_by_key(key) } else { items.sort_unstable_by(checked_order(key)) }
}

/// The key that has `rank` others before it in order.
fn select<K: Bits>(keys: &mut [K], rank: usize) -> K {
    if keys.len() < LONG_SORT {
        *keys.select_nth_unstable(rank).1
    } else {
        *keys.select_nth_unstable_by(rank, checked_order(|&key: &K| key)).1
    }
}

/// Compares items by a key, and passes a checkpoint each time.
fn checked_order<T, K: Ord>(key: impl Fn(&T) -> K) -> impl FnMut(&T, &T) -> std::cmp::Ordering {
    let mut checkpoint = Checkpoint::default();
    move |a, b| {
        checkpoint.pass(KEY_CYCLES);
        key(a).cmp(&key(b))
    }
}

/// # Safety
/// The conditions of [`RanksArgs`], with room for the plane's keys.
pub(crate) unsafe fn select_each<K: Bits>(args: &RanksArgs) {
    let (src, dst, room, query) = (args.src.cast::<K>(), args.dst.cast::<K>(), args.room.cast::<K>(), args.query);
    // SAFETY: the caller vouches for the pointers.
    let (sides, rows, checkpoint) = unsafe { (&*args.sides, &*args.rows, &mut *args.checkpoint) };
    // Notes the key of a cell, and returns how many are noted and the highest of all.
    let gather = |(len, highest): (usize, K), cell: isize| {
        // SAFETY: the windows name cells of the plane, for all of which there is room.
        let key = unsafe {
            room.add(len).write(*src.offset(cell));
            *src.offset(cell)
        };
        (len + usize::from(!query.masked || key != K::LOWEST), highest.max(key))
    };
    // SAFETY: `len` keys have been written, and that is the result of their window.
    let answer = |(len, highest): (usize, K), result: isize| unsafe {
        let keys = std::slice::from_raw_parts_mut(room, len);
        *dst.offset(result) = if len == 0 || (query.nans && highest >= least_nan()) {
            highest
        } else if query.mode {
            sort(keys, |&key| key);
            keys.chunk_by(K::eq).rev().max_by_key(|run| run.len()).map_or(highest, |run| run[0])
        } else {
            select(keys, query.rank(len))
        };
    };
    if rows.is_empty() {
        return each_window(sides, &mut |combs, result| {
            let mut seen = (0, K::LOWEST);
            each_offset(combs, 0, checkpoint, &mut |cell| seen = gather(seen, cell));
            answer(seen, result);
        });
    }
    let last = &sides[sides.len() - 1];
    each_line(sides, rows, &mut |[all, ..], line| {
        for (index, window) in last.windows.clone().enumerate() {
            let mut seen = (0, K::LOWEST);
            checkpoint.pass(all.len() * KEY_CYCLES);
            all.each(last, window, |cell| seen = gather(seen, cell));
            answer(seen, line + index as isize * last.dst);
        }
    });
}

/// Takes `len` items off the front of some room.
///
/// # Safety
/// The room has them, and is aligned for them.
unsafe fn take<'a, T: Copy>(room: &mut *mut u8, len: usize, value: T) -> &'a mut [T] {
    // SAFETY: the room has the items, and every one is written before the slice is made.
    unsafe {
        let start = std::mem::replace(room, room.add(len * size_of::<T>())).cast::<T>();
        (0..len).for_each(|index| start.add(index).write(value));
        std::slice::from_raw_parts_mut(start, len)
    }
}

/// # Safety
/// The conditions of [`RanksArgs`], with [`sliding_room`]. The plane has fewer than 2^32 cells.
pub(crate) unsafe fn slide_histogram<K: Bits>(args: &RanksArgs) {
    // SAFETY: the caller vouches for the pointers.
    let (sides, rows, checkpoint) = unsafe { (&*args.sides, &*args.rows, &mut *args.checkpoint) };
    let (query, mut room, mut sides) = (args.query, args.room, sides.iter().cloned().collect::<PerAxis<_>>());
    let whole: PerAxis<Comb> = sides.iter().map(|side| (0, side.cells.len(), side.src)).collect();
    // From here on the plane is row-major.
    let cells = sides.iter_mut().rev().fold(1, |cells, side| {
        side.src = cells as isize;
        cells * side.cells.len()
    });
    // SAFETY: `sliding_room` has counted these, and each has a size that keeps the next aligned.
    let (keys, counts, offsets, levels) = unsafe {
        let keys = take(&mut room, cells.max(256), (K::LOWEST, 0u32));
        (keys, take(&mut room, 2 * cells.max(256) + BLOCK, 0), take(&mut room, cells, 0), take(&mut room, cells, 0))
    };
    let mut position = 0;
    each_offset(&whole, 0, checkpoint, &mut |cell| {
        // SAFETY: the combs name the plane's cells.
        keys[position] = (unsafe { *args.src.cast::<K>().offset(cell) }, position as u32);
        position += 1;
    });
    let keys = level(keys, levels);
    let is_masked = (query.masked && keys[0].0 == K::LOWEST).then_some(0);
    let plane = Plane { sides: &sides, rows, levels, dst: args.dst.cast::<K>() };
    // SAFETY: the caller vouches for the results.
    unsafe {
        if query.mode {
            let mut histogram = Tournament::new(counts, keys.len());
            let change = |histogram: &mut Tournament<'_>, level, by| {
                histogram.change(level, by * i64::from(Some(level) != is_masked))
            };
            return plane.walk(offsets, checkpoint, &mut histogram, change, |histogram, _| keys[histogram.winner()].0);
        }
        let (last, across) = sides.split_last().expect("a dim is pooled");
        let section: usize = across.iter().map(|side| side.axis.max_cells()).product();
        let stride = last.axis.sliding().map_or(last.axis.len / last.axis.count, |sliding| sliding.stride);
        if rows.is_empty() && section.saturating_mul(stride) <= STEPPED_CELLS {
            plane.quantiles(Stepper::new(counts, keys.len()), keys, query, offsets, checkpoint)
        } else {
            plane.quantiles(RankHistogram::new(counts, keys.len()), keys, query, offsets, checkpoint)
        }
    }
}

/// Gives each cell its level, and returns the key of each level. `keys` starts as the cells, with their positions.
fn level<'a, K: Bits>(keys: &'a mut [(K, u32)], levels: &mut [u32]) -> &'a [(K, u32)] {
    if size_of::<K>() == 1 {
        levels.iter_mut().zip(&*keys).for_each(|(level, &(key, _))| *level = key.into() as u32);
        (0..256).for_each(|level| keys[level].0 = K::truncate(level as i128));
        return &keys[..256];
    }
    sort(&mut keys[..levels.len()], |&(key, _)| key);
    let mut last = 0;
    for index in 0..levels.len() {
        let (key, position) = keys[index];
        last += usize::from(key != keys[last].0);
        (keys[last].0, levels[position as usize]) = (key, last as u32);
    }
    &keys[..=last]
}

struct Plane<'a, K> {
    sides: &'a [Side],
    rows: &'a [Row],
    levels: &'a [u32],
    dst: *mut K,
}

impl<K: Bits> Plane<'_, K> {
    /// `keys` has that of each level.
    ///
    /// # Safety
    /// The results are valid.
    unsafe fn quantiles<'a, H: Ordered<'a>>(
        &self,
        histogram: H,
        keys: &[(K, u32)],
        query: RankQuery,
        offsets: &mut [isize],
        checkpoint: &mut Checkpoint,
    ) {
        let nans = keys.partition_point(|&(key, _)| !query.nans || key < least_nan());
        let has_masked = query.masked && keys[0].0 == K::LOWEST;
        let change = |(histogram, nan_count): &mut (H, i64), level, by| {
            histogram.change(level, by);
            *nan_count += by * i64::from(level >= nans);
        };
        let answer = |(histogram, nan_count): &mut (H, i64), cells: usize| {
            let masked = if has_masked { histogram.count(0) } else { 0 };
            let rank = if *nan_count > 0 { cells } else { masked + query.rank(cells - masked) };
            if cells == 0 { K::LOWEST } else { keys[histogram.level_at(rank.min(cells - 1))].0 }
        };
        // SAFETY: that is the precondition.
        unsafe { self.walk(offsets, checkpoint, &mut (histogram, 0), change, answer) }
    }

    /// Slides a histogram along each line of windows. `answer` is also told how many cells it holds.
    ///
    /// # Safety
    /// The results are valid.
    #[inline(always)]
    unsafe fn walk<T>(
        &self,
        offsets: &mut [isize],
        checkpoint: &mut Checkpoint,
        histogram: &mut T,
        change: impl Fn(&mut T, usize, i64),
        answer: impl Fn(&mut T, usize) -> K,
    ) {
        let (last @ Side { axis, windows, cells, dst, .. }, across) = self.sides.split_last().expect("a dim is pooled");
        if !self.rows.is_empty() {
            return each_line(self.sides, self.rows, &mut |[all, entering, leaving], line| {
                let mut cut = |histogram: &mut T, places: &Places, window, by| {
                    checkpoint.pass(places.len() * KEY_CYCLES);
                    places.each(last, window, |cell| change(histogram, self.levels[cell as usize] as usize, by))
                };
                let mut held = 0;
                for (index, window) in windows.clone().enumerate() {
                    held += cut(histogram, if index == 0 { all } else { entering }, window, 1);
                    // SAFETY: that is this window's result.
                    unsafe { self.dst.offset(line + index as isize * dst).write(answer(histogram, held)) };
                    held -= cut(histogram, if window + 1 == windows.end { all } else { leaving }, window, -1);
                }
            });
        }
        each_window(across, &mut |combs, line| {
            let mut len = 0;
            each_offset(combs, 0, checkpoint, &mut |offset| (offsets[len], len) = (offset, len + 1));
            let (section, step) = (&offsets[..len], axis.dilation());
            let mut cut = |histogram: &mut T, columns: Range<usize>, by| {
                for column in columns.step_by(step) {
                    checkpoint.pass(section.len() * KEY_CYCLES);
                    let levels = &self.levels[column - cells.start..];
                    section.iter().for_each(|&offset| change(histogram, levels[offset as usize] as usize, by));
                }
            };
            // Windows a period apart have their cells on one grid, and move only forward.
            for first_window in windows.clone().take(axis.period()) {
                let mut held = 0..0;
                for window in (first_window..windows.end).step_by(axis.period()) {
                    let Span { first, cells } = axis.span(window);
                    let (leaving, entering) = advance(&mut held, first..first + cells * step);
                    cut(histogram, leaving, -1);
                    cut(histogram, entering, 1);
                    let result = line + (window - windows.start) as isize * dst;
                    // SAFETY: that is this window's result.
                    unsafe { self.dst.offset(result).write(answer(histogram, cells * section.len())) };
                }
                cut(histogram, held, -1);
            }
        });
    }
}
