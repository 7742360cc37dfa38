//! The medians of large 2-D windows of bytes, in a time that does not depend on their size.
//!
//! Each column of a strip has a histogram, which moves down a row at a time. A window's is the sum of its columns', and
//! moves along by adding one and subtracting another (Perreault and Hébert's method). These histograms are cumulative,
//! so the median is the number of bins that fall short of it, and all is done on whole vectors.

use super::planes::{PlaneLoop, RanksArgs, advance, has_bytes, pooled_dims};
use crate::cpu::numbers::order::Bits;
use crate::cpu::reducers::query::RankQuery;
use crate::cpu::simd::{Compiled, Isa, Kernel, Vector};
use crate::cpu::tuning::{Choice, Linear};
use crate::geometry::{Axis, cell_shape, product, window_shape};
use crate::ir::Pass;
use std::marker::PhantomData;

/// A quantile of bytes in 2-D.
pub(crate) const COLUMN_HISTOGRAMS: Choice = Choice("ColumnHistograms");
/// By the vectors of a histogram: for a cell, and for a window.
const EACH_CELL: Linear = Linear { each: 5.2, fixed: 9.9 };
const EACH_WINDOW: Linear = Linear { each: 5.6, fixed: 5.8 };
/// The windows across a strip, whose columns' histograms stay in the nearest cache.
const HISTOGRAM_STRIP: usize = 64;

pub(crate) fn column_histograms(isa: Isa, pass: &Pass, query: RankQuery) -> Option<PlaneLoop> {
    let axes = &pass.axes;
    let dims = pooled_dims(axes);
    let is_image =
        dims.len() == 2 && dims.iter().all(|&dim| axes[dim].sliding().is_some() && axes[dim].dilation() == 1);
    if !is_image || !has_bytes(pass) || query.masked || query.mode || pass.footprint.is_some() {
        return None;
    }
    // A count takes one byte or two.
    let (kernel, bytes) = match product(axes.iter().map(Axis::max_cells)) {
        ..=0xFF => (Compiled::widest::<Columns<u8>>(isa), BINS),
        0x100..=0x7FFF => (Compiled::widest::<Columns<i16>>(isa), 2 * BINS),
        _ => return None,
    };
    let vectors = BINS as f32 / kernel.lanes as f32;
    // Each strip keeps the histograms of its halo too.
    let strip = HISTOGRAM_STRIP.min(axes[dims[1]].count);
    let columns = axes[dims[1]].max_cells_with_halo(strip) as f32 / strip as f32 * axes[dims[1]].count as f32;
    let cells = product(cell_shape(axes)) as f32 / axes[dims[1]].len as f32 * columns;
    let cycles = EACH_CELL.of(vectors) * cells + EACH_WINDOW.of(vectors) * product(window_shape(axes)) as f32;
    let room = axes[dims[1]].max_cells_with_halo(HISTOGRAM_STRIP) * bytes;
    Some(PlaneLoop { choice: COLUMN_HISTOGRAMS, cycles, kernel, dims, held: None, room: Box::new(move |_| room) })
}

const BINS: usize = 256;

/// `C` can count a window's cells. There are two sides, of sliding windows without dilation, and the room has a
/// histogram for each column of a strip.
struct Columns<C>(PhantomData<C>);

impl<C: Bits> Kernel for Columns<C> {
    type Lane = u8;
    type Args = RanksArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &RanksArgs) {
        // SAFETY: the caller vouches for the pointer.
        let [down, across] = (unsafe { &*args.sides }) else { unreachable!("there are two sides") };
        // The histogram of one cell is a slice of this.
        let mut stair = [C::ZERO; 2 * BINS];
        stair[BINS..].fill(C::truncate(1));
        let nothing = &[C::ZERO; BINS];
        for first in across.windows.clone().step_by(HISTOGRAM_STRIP) {
            let windows = first..across.windows.end.min(first + HISTOGRAM_STRIP);
            let strip = across.axis.cells_with_halo(&windows);
            let mut spans = [const { 0..0 }; HISTOGRAM_STRIP];
            for (span, window) in spans.iter_mut().zip(windows.clone()) {
                let cells = across.axis.cells_with_halo(&(window..window + 1));
                *span = cells.start - strip.start..cells.end - strip.start;
            }
            assert!(strip.len() * size_of::<[C; BINS]>() <= args.room.len(), "a strip would overrun its room");
            // SAFETY: the room has a histogram for each column, and zeroed bytes are zero counts.
            let columns: &mut [[C; BINS]] = unsafe {
                args.room.cast::<u8>().write_bytes(0, strip.len() * size_of::<[C; BINS]>());
                std::slice::from_raw_parts_mut(args.room.cast(), strip.len())
            };
            let mut rows = 0..0;
            for (line, window) in down.windows.clone().enumerate() {
                // SAFETY: the caller vouches for the pointer.
                unsafe { &mut *args.checkpoint }.pass(strip.len() * BINS);
                let (mut leaving, mut entering) = advance(&mut rows, down.axis.cells_with_halo(&(window..window + 1)));
                while let moving @ ([Some(_), _] | [_, Some(_)]) = [leaving.next(), entering.next()] {
                    for (column, histogram) in (strip.start - across.cells.start..).zip(&mut *columns) {
                        let of_cell = |row: Option<usize>| {
                            let Some(row) = row else { return nothing };
                            let cell = (row - down.cells.start) as isize * down.src + column as isize * across.src;
                            // SAFETY: the row and the column are the plane's.
                            let key = usize::from(unsafe { *args.src.offset(cell) });
                            stair[BINS - key..].first_chunk().expect("the stair is twice as long")
                        };
                        exchange(histogram, of_cell(moving[0]), of_cell(moving[1]));
                    }
                }
                let mut total = [C::ZERO; BINS];
                let mut held = 0..0;
                for (index, span) in (first - across.windows.start..).zip(&spans[..windows.len()]) {
                    let (leaving, entering) = advance(&mut held, span.clone());
                    if leaving.len() == 1 && entering.len() == 1 {
                        exchange(&mut total, &columns[leaving.start], &columns[entering.start]);
                    } else {
                        for column in leaving {
                            exchange(&mut total, &columns[column], nothing);
                        }
                        for column in entering {
                            exchange(&mut total, nothing, &columns[column]);
                        }
                    }
                    let ranks = args.query.ranks(rows.len() * span.len());
                    let mut keys = [0; 2];
                    for result in 0..args.query.results() {
                        let rank = C::truncate(ranks[result] as i128);
                        let mut key = C::ZERO;
                        for count in total {
                            key = key.plus(C::truncate((count <= rank).into()));
                        }
                        keys[result] = key.into() as u8;
                    }
                    // SAFETY: that is this window's result.
                    unsafe { args.store(line as isize * down.dst + index as isize * across.dst, keys) };
                }
            }
        }
    }
}

#[inline(always)]
fn exchange<C: Bits>(histogram: &mut [C; BINS], less: &[C; BINS], more: &[C; BINS]) {
    for bin in 0..BINS {
        histogram[bin] = histogram[bin].minus(less[bin]).plus(more[bin]);
    }
}
