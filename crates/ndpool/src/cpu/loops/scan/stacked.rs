//! Cuts each line's whole windows into stretches, and transposes those so that each has a lane.

use super::ScanLoop;
use super::across::van_herk_cycles;
use super::step::{Lines, Scanner};
use crate::cpu::loops::fold::search::Search;
use crate::cpu::loops::fold::stages::{AxisLoop, Line, Needs, Traits};
use crate::cpu::reducers::folding::Combine;
use crate::cpu::simd::Isa;
use crate::cpu::tile::cursor::{Cursor, Loop};
use crate::cpu::tuning::{Choice, Linear};
use crate::geometry::Axis;
use std::ops::Range;

/// The factor on all that it does.
const FACTOR: f32 = 1.4;
/// For transposing a cell or a window.
const TRANSPOSING: f32 = 1.6;
/// For each line, by taps.
const LINE_SETUP: Linear = Linear { each: 32.0, fixed: 1000.0 };
/// A stretch is at least a window long, so with fewer windows than this for each tap the stretches fill no vector.
const WINDOWS_PER_TAP: usize = 16;
/// About the fewest and the most windows of a tile, and the factor beyond which its idle lanes cost no more.
const TILE: Range<usize> = 1 << 12..1 << 14;
const MOST_IDLE: f32 = 4.0;

/// Many windows along one long line.
pub(crate) struct StackedLoop;

impl StackedLoop {
    pub const CHOICE: Choice = Choice("Stacked");
    pub const OF_RECORDS: Option<Self> = Some(Self);

    #[allow(clippy::extra_unused_type_parameters)]
    pub fn compile<M: Combine>(_: Isa) -> Option<Self> {
        Some(Self)
    }
}

impl AxisLoop for StackedLoop {
    fn choice(&self) -> Choice {
        Self::CHOICE
    }

    fn traits(&self) -> Traits {
        Traits { is_scan: true, needs: Needs::DenseLine, finishes: true, ..Traits::default() }
    }

    fn along(&self, search: &Search<'_>, line: &Line<'_>) -> Option<f32> {
        let axis = line.axis;
        let share =
            line.narrow_share(search).filter(|_| axis.interior().len() >= WINDOWS_PER_TAP * axis.max_cells())?;
        let scanning = van_herk_cycles(search, axis, 4 * search.widths.widest()) / 4.0;
        let transposing = TRANSPOSING * (axis.len as f32 + axis.count as f32);
        // A tile of long windows has too few stretches to fill a vector.
        let stretches = (axis.count / 32).clamp(TILE.start, TILE.end) as f32 / axis.max_cells() as f32;
        // Where merges are dear, so is the halo of a short stretch.
        let halo = if search.effort > 1.0 { 3.0 } else { 1.0 };
        let idle = (halo / share / stretches).clamp(1.0, halo * MOST_IDLE);
        Some(FACTOR * (transposing + scanning) * share * idle + LINE_SETUP.of(axis.max_cells() as f32))
    }
}

impl ScanLoop for StackedLoop {
    fn spare_bytes(&self, _: &Axis, states: usize) -> usize {
        states.saturating_mul(2)
    }

    unsafe fn run(&self, scanner: &mut Scanner<'_>, lines: Lines) {
        let Lines { planes, along, across, .. } = lines;
        let axis = scanner.axis;
        let interior = axis.interior();
        let start = interior.start.clamp(scanner.windows.start, scanner.windows.end);
        let whole = interior.end.min(scanner.windows.end).saturating_sub(start);
        // A stretch is at least a window long, so that overlap at most doubles the cells.
        let most = (whole / axis.max_cells().max(4)).min(scanner.step.first.strip);
        let (Some(sliding), 4..) = (axis.sliding(), most) else {
            // SAFETY: the lines start at the tile's first cell and first result.
            return unsafe { scanner.van_herk(lines, scanner.windows) };
        };
        let stretches = 1 << most.ilog2();
        let stretch = start..start + whole / stretches;
        let cells = axis.cells_with_halo(&stretch).len() * across;
        let results = stretch.len() * across;
        let [reader, writer] = &scanner.step.copiers;
        let [src_size, dst_size] = [reader.size, writer.size].map(|size| size as isize);
        let [src_row, dst_row] = [src_size, dst_size].map(|size| stretches as isize * size);
        let input = scanner.workspace.buffer(scanner.step.spare[0], cells * src_row as usize);
        let output = scanner.workspace.buffer(scanner.step.spare[1], results * dst_row as usize);
        // SAFETY: the stretches lie among the tile's whole windows, and the buffers were just checked to hold them.
        unsafe {
            for plane in 0..planes.len {
                let line = lines.at.advanced(&planes, plane);
                let src = line.advanced(&along, axis.cells_with_halo(&stretch).start - scanner.origin).src;
                let dst = line.advanced(&along, start - scanner.windows.start).dst;

                let lanes = Loop::new(stretches, (stretch.len() * sliding.stride) as isize * along.src, src_size);
                reader.copy(
                    Cursor::new(src, input),
                    Loop::new(cells, src_size, src_row),
                    lanes,
                    &mut *scanner.prefetcher,
                );
                let rows = Loop::new(1, across as isize * src_row, across as isize * dst_row);
                let at = Cursor::new(input, output);
                scanner.by_list(Lines { at, planes: Loop::ONCE, along: rows, across: across * stretches }, &stretch);
                let lanes = Loop::new(stretches, dst_size, stretch.len() as isize * along.dst);
                writer.copy(
                    Cursor::new(output, dst),
                    lanes,
                    Loop::new(results, dst_row, dst_size),
                    &mut *scanner.prefetcher,
                );
            }
            scanner.van_herk(lines, &(scanner.windows.start..start));
            scanner.van_herk(lines, &(start + stretches * stretch.len()..scanner.windows.end));
        }
    }
}
