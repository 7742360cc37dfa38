//! The quantiles of large 2-D boxes of bytes, in a time that does not depend on their size.
//!
//! Each column of a tile has a histogram, which moves down a row at a time. A window's is the sum of its columns', and moves along
//! by adding one and subtracting another (Perreault and Hébert's method). A histogram has a *coarse* part for the high four bits, and
//! for each of those a *fine* part for the low four. A window brings a fine part up to date only when its quantile lies there.
//!
//! Each part is cumulative and fills one vector, so the bin of a rank is the number of bins that fall short of it.

use super::planes::{PlaneLoop, RanksArgs, Tiles, advance, has_bytes, plane_extents, pooled_dims};
use super::sorting::Room;
use crate::cpu::numbers::order::Bits;
use crate::cpu::reducers::query::RankQuery;
use crate::cpu::simd::{Isa, Kernel, Vector, Widths};
use crate::cpu::tuning::Choice;
use crate::geometry::{Axis, product, window_shape};
use crate::ir::Pass;
use std::marker::PhantomData;
use std::ops::Range;

/// A quantile of bytes in 2-D.
pub(crate) const COLUMN_HISTOGRAMS: Choice = Choice("ColumnHistograms");
/// For a cell, and for each result of a window.
const EACH_CELL: f32 = 8.0;
const EACH_WINDOW: f32 = 28.0;
/// The most windows across a tile, whose columns' histograms stay in the second-level cache, and the fewest down it.
const WIDEST: usize = 512;
const FEWEST_ROWS: usize = 128;

const BINS: usize = 16;

/// How many cells lie in each bin or below it.
#[derive(Clone, Copy)]
#[repr(align(32))]
struct Part([u16; BINS]);

const EMPTY: Part = Part([0; BINS]);

/// That of one cell in each bin, and then that of none.
static ONE_CELL: [Part; BINS + 1] = {
    let (mut parts, mut entry) = ([EMPTY; BINS + 1], 0);
    while entry < BINS * BINS {
        parts[entry / BINS].0[entry % BINS] = (entry % BINS >= entry / BINS) as u16;
        entry += 1;
    }
    parts
};

/// These are `unsafe` because the processor must have `V`, of which a part is a whole number.
impl Part {
    #[inline(always)]
    unsafe fn vector<V: Vector<Lane = i16>>(&self, first: usize) -> V {
        // SAFETY: the caller vouches for `V`, and the slice has its lanes.
        unsafe { V::load(self.0[first..first + V::LANES].as_ptr().cast()) }
    }

    #[inline(always)]
    unsafe fn exchange<V: Vector<Lane = i16>>(&mut self, less: &Self, more: &Self) {
        for first in (0..BINS).step_by(V::LANES) {
            // SAFETY: the same.
            unsafe {
                let counts = self.vector::<V>(first).add(more.vector::<V>(first).sub(less.vector(first)));
                counts.store(self.0[first..].as_mut_ptr().cast());
            }
        }
    }

    /// Turns the sum of some columns into that of others, which start and end no sooner.
    #[inline(always)]
    unsafe fn move_along<V: Vector<Lane = i16>>(&mut self, columns: &[Self], from: Range<usize>, to: &Range<usize>) {
        // SAFETY: the same.
        unsafe {
            if from.start + 1 == to.start && from.end + 1 == to.end {
                return self.exchange::<V>(&columns[from.start], &columns[from.end]);
            }
            let is_far = 2 * (to.start - from.start) >= to.len();
            let (mut sum, kept) = if is_far { (EMPTY, to.start..to.start) } else { (*self, from) };
            for column in &columns[kept.start..to.start.min(kept.end)] {
                sum.exchange::<V>(column, &EMPTY);
            }
            for column in &columns[kept.end.max(to.start)..to.end] {
                sum.exchange::<V>(&EMPTY, column);
            }
            *self = sum;
        }
    }

    /// The bin of the cell that has `rank` others before it.
    #[inline(always)]
    unsafe fn bin_at<V: Vector<Lane = i16>>(&self, rank: u16) -> usize {
        let mut bytes = 0;
        for first in (0..BINS).step_by(V::LANES) {
            // SAFETY: the same.
            let (counts, rank) = unsafe { (self.vector::<V>(first), V::splat(rank.cast_signed())) };
            bytes += counts.sorted_unsigned(rank)[0].same(counts).high_bits().count_ones() as usize;
        }
        bytes / size_of::<u16>()
    }
}

pub(crate) fn column_histograms(isa: Isa, pass: &Pass, query: RankQuery) -> Option<PlaneLoop> {
    let axes = &pass.axes;
    let dims = pooled_dims(axes);
    let is_image =
        dims.len() == 2 && dims.iter().all(|&dim| axes[dim].sliding().is_some() && axes[dim].dilation() == 1);
    let is_counted = product(axes.iter().map(Axis::max_cells)) <= u16::MAX.into();
    if !is_image || !is_counted || !has_bytes(pass) || query.mode || pass.footprint.is_some() {
        return None;
    }
    let kernels = if query.masked {
        Widths::up_to_32_bytes::<Columns<i16>>(isa)
    } else {
        Widths::up_to_32_bytes::<Columns<u8>>(isa)
    };
    let [down, across] = [0, 1].map(|side| &axes[dims[side]]);
    let extents = plane_extents(axes, &dims, &[down.max_cells().max(FEWEST_ROWS / 4) * 4, WIDEST]);
    // Each tile keeps the histograms of its halo too.
    let halo = |&dim: &usize| axes[dim].max_cells_with_halo(extents[dim]) as f32 / extents[dim] as f32;
    let each = EACH_CELL * dims.iter().map(halo).product::<f32>() + EACH_WINDOW * query.results() as f32;
    let room = Room::bytes((BINS + 1) * (across.max_cells_with_halo(extents[dims[1]]) | 1), size_of::<Part>());
    Some(PlaneLoop {
        choice: COLUMN_HISTOGRAMS,
        cycles: each * product(window_shape(axes)) as f32,
        kernel: kernels.fitting(BINS).clone(),
        dims,
        tiles: Tiles::Own(extents),
        shape: None,
        room: Box::new(move |_| room),
    })
}

/// For keys that are `u8`s, or `i16`s with the value of an `i8` or the lowest. There are two sides, of sliding windows without
/// dilation, and a `u16` can count a window's cells.
struct Columns<K>(PhantomData<K>);

impl<K: Bits> Kernel for Columns<K> {
    type Lane = i16;
    type Args = RanksArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = i16>>(args: &RanksArgs) {
        // SAFETY: the caller vouches for the pointer.
        let [down, across] = (unsafe { &*args.sides }) else { unreachable!("there are two sides") };
        let zero = if size_of::<K>() == 1 { 0 } else { 128 };
        // A cell's coarse part, the number of its fine part, and that.
        let parts = |key: K| {
            let level = (key.into() + zero) as u8 as usize;
            let is_masked = size_of::<K>() > 1 && key == K::LOWEST;
            let part = |bin| &ONE_CELL[std::hint::select_unpredictable(is_masked, BINS, bin)];
            (part(level / BINS), level / BINS, part(level % BINS))
        };
        let (width, mut spans) = (across.cells.len(), [const { 0..0 }; WIDEST]);
        let spans = &mut spans[..across.windows.len()];
        for (span, window) in spans.iter_mut().zip(across.windows.clone()) {
            let cells = across.axis.cells_with_halo(&(window..window + 1));
            *span = cells.start - across.cells.start..cells.end - across.cells.start;
        }
        // An odd pitch keeps a column's parts out of one set of the cache.
        let pitch = spans[spans.len() - 1].end.min(width) | 1;
        let width = width.min(pitch);
        // SAFETY: the caller vouches for the room.
        let (coarse, fine) = unsafe { Room::of(args) }.take((BINS + 1) * pitch, EMPTY).split_at_mut(pitch);
        let (mut rows, mut below, mut found) = (0..0, [EMPTY; 2], [[(0u8, 0u16); WIDEST]; 2]);
        for (line, window) in down.windows.clone().enumerate() {
            // SAFETY: the caller vouches for the pointer.
            unsafe { &mut *args.checkpoint }.pass(width * BINS * BINS);
            let (mut leaving, mut entering) = advance(&mut rows, down.axis.cells_with_halo(&(window..window + 1)));
            while let moving @ ([Some(_), _] | [_, Some(_)]) = [leaving.next(), entering.next()] {
                for column in 0..width {
                    let of_row = |row: Option<usize>| {
                        let Some(row) = row else { return (&EMPTY, 0, &EMPTY) };
                        let cell = (row - down.cells.start) as isize * down.src + column as isize * across.src;
                        // SAFETY: the row and the column are the plane's.
                        parts(unsafe { *args.src.cast::<K>().offset(cell) })
                    };
                    let (old, new) = (of_row(moving[0]), of_row(moving[1]));
                    // SAFETY: the caller vouches for `V`.
                    unsafe {
                        coarse[column].exchange::<V>(old.0, new.0);
                        fine[old.1 * pitch + column].exchange::<V>(old.2, &EMPTY);
                        fine[new.1 * pitch + column].exchange::<V>(&EMPTY, new.2);
                    }
                }
            }
            // The coarse parts come first, so that a fine part's branches are decided early.
            let (mut high, mut held, mut counted, mut ranks) = (EMPTY, 0..0, 0, [0; 2]);
            for (index, span) in spans.iter().enumerate() {
                // SAFETY: the same.
                unsafe { high.move_along::<V>(coarse, std::mem::replace(&mut held, span.clone()), span) };
                below[1] = high;
                let cells = if size_of::<K>() > 1 { below[1].0[BINS - 1].into() } else { rows.len() * span.len() };
                if size_of::<K>() > 1 || cells != counted {
                    (counted, ranks) = (cells, args.query.ranks(cells));
                }
                for result in 0..args.query.results() {
                    // SAFETY: the same.
                    let bin = unsafe { high.bin_at::<V>(ranks[result] as u16) };
                    let before = below[usize::from(bin > 0)].0[bin.wrapping_sub(1) % BINS];
                    found[result][index] = (bin as u8, ranks[result] as u16 - before);
                }
            }
            for result in 0..args.query.results() {
                let (mut lows, mut held) = ([EMPTY; BINS], [const { 0..0 }; BINS]);
                let mut dst = args.dst[result].cast::<K>().wrapping_offset(line as isize * down.dst);
                for (span, &(bin, rank)) in spans.iter().zip(&found[result]) {
                    let mut key = K::LOWEST;
                    // An empty window has no bin.
                    if let bin @ ..BINS = usize::from(bin) {
                        // SAFETY: the same.
                        unsafe {
                            lows[bin].move_along::<V>(
                                &fine[bin * pitch..],
                                std::mem::replace(&mut held[bin], span.clone()),
                                span,
                            );
                            key = K::truncate((bin * BINS + lows[bin].bin_at::<V>(rank)) as i128 - zero);
                        }
                    }
                    // SAFETY: that is this window's result.
                    unsafe { dst.write(key) };
                    dst = dst.wrapping_offset(across.dst);
                }
            }
        }
    }
}
