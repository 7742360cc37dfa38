//! The quantiles or modes of windows that overlap much.
//!
//! A [histogram](super::histogram) slides over the plane, so a window costs only the cells that it gains and loses. A
//! byte is its own level. Wider keys get theirs by sorting the plane once.

use super::histogram::{BYTE_LEVELS, BitSet, ByteCounts, Histogram, Ordered, Tournament};
use super::planes::{
    KEY_CYCLES, PlaneLoop, RanksArgs, Tiles, advance, all_taps, each_comb, each_offset, has_bytes, outline, overlap,
    pooled_dims,
};
use super::sides::{Comb, Places, Side, each_line, each_window};
use super::sorting::{Room, Sorted, sorting_cycles, sorting_room};
use crate::array::PerAxis;
use crate::cpu::numbers::dispatch::with_bits;
use crate::cpu::numbers::order::Bits;
use crate::cpu::reducers::query::RankQuery;
use crate::cpu::simd::Compiled;
use crate::cpu::tuning::Choice;
use crate::geometry::{Axis, Span, cell_shape, product, window_shape};
use crate::ir::Pass;
use std::ops::Range;

/// A rank in windows that overlap much.
pub(crate) const SLIDING_HISTOGRAM: Choice = Choice("SlidingHistogram");
/// For giving a sorted cell its level.
const LEVELLING: f32 = 12.0;
/// For each window.
const ANSWERING: f32 = 56.0;
/// For a cell that enters a window and later leaves it.
const CHANGING: f32 = 38.0;
/// For such a cell in a mode.
const CHANGING_VOTES: f32 = 20.0;
/// For each row of each window.
const EACH_ROW: f32 = 5.0;

/// Whether a tile's plane has few enough cells to number them in 32 bits. One of several windows has at most a few megabytes,
/// or twice a window's span along each dim.
pub(crate) fn has_histogram(pass: &Pass) -> bool {
    let pooled = pass.axes.iter().filter(|axis| !axis.is_identity());
    product(pooled.map(|axis| axis.extent().saturating_mul(4).min(axis.len))) <= u32::MAX as usize
}

pub(crate) fn sliding_histogram<K: Bits>(pass: &Pass, query: RankQuery) -> Option<PlaneLoop> {
    let axes = &pass.axes;
    let mut dims = pooled_dims(axes);
    // It slides along the last, whose windows overlap most.
    dims.sort_by(|&a, &b| overlap(&axes[a]).total_cmp(&overlap(&axes[b])));
    let windows = product(window_shape(axes)) as f32;
    let changes = match outline(pass, &dims) {
        Some(outline) => windows * outline.entering() as f32,
        None if axes.iter().any(Axis::is_irregular) => all_taps(pass).min(product(cell_shape(axes)) as f32),
        // Bins share fewer cells than their largest one suggests.
        None if axes.iter().any(|axis| axis.sliding().is_none()) => all_taps(pass),
        None => all_taps(pass) / axes.iter().map(overlap).fold(1.0, f32::max),
    };
    // A line's first window is counted in and out whole, a row of its cells at a time.
    let along = &axes[dims[dims.len() - 1]];
    let starting = all_taps(pass) / along.count as f32;
    let rows = all_taps(pass) / along.usual_cells().max(1.0);
    let size = size_of::<K>();
    let changing = if query.mode { CHANGING_VOTES } else { CHANGING };
    let sorts = !has_bytes(pass);
    let sorting = if sorts { (sorting_cycles(size) + LEVELLING) * product(cell_shape(axes)) as f32 } else { 0.0 };
    has_histogram(pass).then(|| PlaneLoop {
        choice: SLIDING_HISTOGRAM,
        cycles: sorting + ANSWERING * windows + changing * (changes + starting) + EACH_ROW * rows,
        kernel: Compiled::scalar(match (sorts, size) {
            (false, 1) => slide_over_bytes::<u8>,
            (false, _) => slide_over_bytes::<i16>,
            _ => with_bits!(size, T => slide_over_sorted::<T> as _; 2 i16, 4 i32, 8 i64, 16 i128),
        }),
        // Sorting a line is faster for being short. In more dims, the halo of a small tile would cost more.
        tiles: Tiles::Holding(if sorts && dims.len() == 1 {
            size + 2 * size_of::<u64>()
        } else {
            size.min(size_of::<u32>())
        }),
        shape: None,
        dims,
        room: Box::new(move |plane| if sorts { sliding_room(plane, size, query) } else { 0 }),
    })
}

/// For keys that are `u8`s, or `i16`s with the value of an `i8` or the lowest.
///
/// # Safety
/// The conditions of [`RanksArgs`], with no room. A window has fewer than 2^32 cells.
unsafe fn slide_over_bytes<K: Bits>(args: &RanksArgs) {
    let zero = if size_of::<K>() == 1 { 1 } else { 129 };
    let key = |level: usize| K::truncate(level as i128 - zero);
    // SAFETY: the caller vouches for the sides, their cells and the results.
    unsafe {
        let level = |cell: isize| ((*args.src.cast::<K>().offset(cell)).into() + zero).max(0) as usize;
        let plane = Plane { args, sides: &*args.sides, level };
        if args.query.mode {
            plane.modes(Tournament::new(&mut [0; Tournament::room(BYTE_LEVELS)], BYTE_LEVELS), true, key)
        } else {
            plane.quantiles(ByteCounts::default(), 1..BYTE_LEVELS, key)
        }
    }
}

/// The bytes of room that [`slide_over_sorted`] needs, for a plane of this many keys of this size.
fn sliding_room(cells: usize, size: usize, query: RankQuery) -> usize {
    let words = if query.mode { Tournament::room(cells) } else { BitSet::room(cells) };
    sorting_room(cells, size) + Room::bytes(cells, size_of::<u32>()) + Room::bytes(words, size_of::<u64>())
}

/// # Safety
/// The conditions of [`RanksArgs`].
unsafe fn slide_over_sorted<K: Bits>(args: &RanksArgs) {
    let query = args.query;
    // SAFETY: the caller vouches for the pointers.
    let (mut sides, mut room) = unsafe { ((*args.sides).iter().cloned().collect::<PerAxis<_>>(), Room::of(args)) };
    // SAFETY: the same.
    let Sorted { keys, order, numbers } = unsafe { Sorted::<K>::new(args, &mut room) };
    // From here on the plane is row-major.
    sides.iter_mut().rev().fold(1, |cells, side| {
        side.src = cells as isize;
        cells * side.cells.len()
    });

    // A mode needs equal keys to share a level. For a quantile each cell has its own.
    let (levels, mut count) = (room.take(keys.len(), 0u32), 0);
    for index in 0..keys.len() {
        let position = order[index];
        count += usize::from(!query.mode || index == 0 || keys[position as usize] != keys[order[count - 1] as usize]);
        (order[count - 1], levels[position as usize]) = (position, count as u32 - 1);
    }
    let key = |level: usize| order.get(level).map_or(K::LOWEST, |&at| keys[at as usize]);
    let plane = Plane { args, sides: &sides, level: |cell: isize| levels[cell as usize] as usize };
    // SAFETY: the caller vouches for the results.
    unsafe {
        if query.mode {
            plane.modes(Tournament::new(room.take(Tournament::room(count), 0), count), numbers.start > 0, key)
        } else {
            plane.quantiles(BitSet::new(room.take(BitSet::room(count), 0), count), numbers, key)
        }
    }
}

struct Plane<'a, F> {
    args: &'a RanksArgs,
    sides: &'a [Side],
    /// Gives that of the cell at an offset.
    level: F,
}

impl<F: Fn(isize) -> usize> Plane<'_, F> {
    /// With `skips_lowest`, level 0 is that of masked cells.
    ///
    /// # Safety
    /// The results are valid.
    unsafe fn modes<K: Bits>(&self, mut tournament: Tournament<'_>, skips_lowest: bool, key: impl Fn(usize) -> K) {
        let change = |tournament: &mut Tournament<'_>, level, by| {
            if level >= usize::from(skips_lowest) {
                tournament.change(level, by);
            }
        };
        // SAFETY: the caller vouches for the plane's cells and results, and the histogram has a count for each level.
        unsafe { self.walk(&mut tournament, change, |tournament, _| [key(tournament.winner()); 2]) }
    }

    /// The levels before `valid` are those of masked cells, and the levels after it those of NaNs.
    ///
    /// # Safety
    /// The results are valid.
    unsafe fn quantiles<K: Bits, H: Ordered>(&self, histogram: H, valid: Range<usize>, key: impl Fn(usize) -> K) {
        let query = self.args.query;
        // SAFETY: the caller vouches for the plane's cells and results, and the histogram has a count for each level.
        unsafe {
            self.walk(
                &mut (histogram, [0usize; 2]),
                #[inline(always)]
                |(histogram, [masked, nans]), level, by| {
                    histogram.change(level, by);
                    *masked = masked.wrapping_add_signed(by * isize::from(level < valid.start));
                    *nans = nans.wrapping_add_signed(by * isize::from(level >= valid.end));
                },
                #[inline(always)]
                |&mut (ref mut histogram, [masked, nans]), cells| {
                    if cells == masked || nans > 0 {
                        return [if nans > 0 { key(histogram.level_at(cells - 1)) } else { K::LOWEST }; 2];
                    }
                    let [rank, above] = query.ranks(cells - masked).map(|rank| masked + rank);
                    let level = histogram.level_at(rank);
                    // Where cells are masked, the two ranks differ at random, which a branch could not predict.
                    let next =
                        if query.and_above && rank + 1 < cells { histogram.level_after(rank, level) } else { level };
                    [key(level), key(std::hint::select_unpredictable(above > rank, next, level))]
                },
            )
        }
    }

    /// Takes some cells of one column out, and puts those of another in. It is a function of its own because the compiler
    /// learns only from arguments that it may keep the histogram's counters in registers.
    #[inline(always)]
    fn trade<T>(&self, histogram: &mut T, change: &impl Fn(&mut T, usize, isize), columns: [isize; 2], comb: Comb) {
        for cell in (0..comb.1 as isize).map(|cell| comb.0 + cell * comb.2) {
            let [leaving, entering] = [(self.level)(columns[0] + cell), (self.level)(columns[1] + cell)];
            change(histogram, leaving, -1);
            change(histogram, entering, 1);
        }
    }

    /// Slides a histogram along each line of windows. `answer` is also told how many cells it holds.
    ///
    /// # Safety
    /// The results are valid.
    #[inline(always)]
    unsafe fn walk<T, K: Bits>(
        &self,
        histogram: &mut T,
        change: impl Fn(&mut T, usize, isize),
        answer: impl Fn(&mut T, usize) -> [K; 2],
    ) {
        let (last @ Side { axis, windows, cells, .. }, across) = self.sides.split_last().expect("a dim is pooled");
        // SAFETY: the arguments' outline and checkpoint outlive the call.
        let (outline, checkpoint) = unsafe { (self.args.outline(), &mut *self.args.checkpoint) };
        // SAFETY: that is the result of a window of the plane.
        let store = |line: isize, window: usize, keys| unsafe {
            self.args.store(line + (window - windows.start) as isize * last.dst, keys)
        };
        if let Some((outline, lists)) = outline {
            return each_line(self.sides, outline, lists, &mut |[all, entering, leaving], line| {
                let mut cut = |histogram: &mut T, places: &Places, window, by| {
                    checkpoint.pass(places.len() * KEY_CYCLES);
                    places.each(last, window, |cell| change(histogram, (self.level)(cell), by))
                };
                let mut held = 0;
                for window in windows.clone() {
                    held += cut(histogram, if window == windows.start { all } else { entering }, window, 1);
                    store(line, window, answer(histogram, held));
                    held -= cut(histogram, if window + 1 == windows.end { all } else { leaving }, window, -1);
                }
            });
        }
        if let (Some(all), []) = (axis.listed(), across) {
            // Each of these windows gains and loses only a few cells, which must not take long to set up.
            let level = |column: usize| (self.level)((column - cells.start) as isize * last.src);
            let mut held = 0..0;
            for window in windows.clone() {
                let (leaving, entering) = advance(&mut held, all[window].clone());
                checkpoint.pass(entering.len() * KEY_CYCLES);
                leaving.for_each(|column| change(histogram, level(column), -1));
                entering.for_each(|column| change(histogram, level(column), 1));
                store(0, window, answer(histogram, held.len()));
            }
            return;
        }
        let step = axis.dilation();
        let period = axis.period();
        let unit = if axis.unit_kernel().is_some() { axis.interior() } else { 0..0 };
        // After a plane's only window, nothing needs the histogram empty.
        let is_lone = self.sides.iter().all(|side| side.windows.len() == 1);
        let offset = |column: usize| (column - cells.start) as isize * last.src;
        each_window(across, &mut |section, line| {
            let len = section.iter().map(|&(_, len, _)| len).product::<usize>();
            // A last comb for the columns, which go in or out together.
            let mut combs: PerAxis<Comb> = section.iter().copied().chain([(0, 0, 0)]).collect();
            let mut cut = |histogram: &mut T, checkpoint: &mut _, columns: Range<usize>, by| {
                if !columns.is_empty() {
                    let pitch = (step as isize).wrapping_mul(last.src);
                    combs[section.len()] = (offset(columns.start), columns.len().div_ceil(step), pitch);
                    each_offset(&combs, checkpoint, |cell| change(histogram, (self.level)(cell), by));
                }
            };
            // Windows a period apart have their cells on one grid, and move only forward.
            for first_window in windows.clone().take(period) {
                let mut held = 0..0;
                let mut window = first_window;
                while window < windows.end {
                    let Span { first, cells } = axis.span(window);
                    let (leaving, entering) = advance(&mut held, first..first + cells * step);
                    cut(histogram, checkpoint, leaving, -1);
                    cut(histogram, checkpoint, entering, 1);
                    // Each whole window of stride 1 trades one column for another.
                    let end = if unit.contains(&window) { unit.end.min(windows.end) } else { 0 };
                    loop {
                        store(line, window, answer(histogram, cells * len));
                        window += period;
                        if window >= end {
                            break;
                        }
                        let columns = [held.start, held.end].map(offset);
                        if section.is_empty() {
                            checkpoint.pass(KEY_CYCLES);
                            self.trade(histogram, &change, columns, (0, 1, 0));
                        } else {
                            each_comb(section, 0, checkpoint, &mut |comb| {
                                self.trade(histogram, &change, columns, comb)
                            });
                        }
                        held = held.start + 1..held.end + 1;
                    }
                }
                if !is_lone {
                    cut(histogram, checkpoint, held, -1);
                }
            }
        });
    }
}
