//! Wraps each long window into rows a few vectors wide and reduces those, again and again until little is left.

use super::ScanLoop;
use super::horizontal::{HorizontalArgs, long_horizontal};
use super::step::{Lines, ScanStep, Scanner};
use crate::cpu::loops::fold::search::Search;
use crate::cpu::loops::fold::stages::{AxisLoop, Line, Needs, Traits};
use crate::cpu::reducers::folding::Combine;
use crate::cpu::simd::{Compiled, Isa};
use crate::cpu::tile::cursor::{Cursor, Loop};
use crate::cpu::tuning::{Choice, Linear};
use crate::geometry::Axis;

/// For each window, by its vectors.
const WRAPPED: Linear = Linear { each: 1.2, fixed: 220.0 };
/// For each of the rounds on ever narrower vectors that end a window, where no horizontal reduction does.
const NARROWING: f32 = 15.0;
/// For the calls of one window, which some planes share.
const CALLS: f32 = 100.0;
/// A shorter window has too few rows to wrap.
const FEWEST_VECTORS: f32 = 3.6;
/// A window is wrapped until fewer cells are left than this, or than this many vectors if a horizontal reduction can
/// finish it.
const WRAPPED_CELLS: usize = 16;
const WRAPPED_VECTORS: usize = 16;

/// A long window along the innermost axis.
pub(crate) struct WrappedLoop {
    /// A kernel that takes a few vectors down to one cell in registers.
    ending: Option<Compiled<HorizontalArgs>>,
}

impl WrappedLoop {
    pub const CHOICE: Choice = Choice("Wrapped");
    pub const OF_RECORDS: Option<Self> = Some(Self { ending: None });

    pub fn compile<M: Combine>(isa: Isa) -> Option<Self> {
        Some(Self { ending: long_horizontal::<M>(isa) })
    }
}

impl AxisLoop for WrappedLoop {
    fn choice(&self) -> Choice {
        Self::CHOICE
    }

    fn traits(&self) -> Traits {
        Traits { is_scan: true, needs: Needs::DenseLine, ..Traits::default() }
    }

    fn along(&self, search: &Search<'_>, line: &Line<'_>) -> Option<f32> {
        let vectors = line.axis.usual_cells() * line.narrow_share(search)?;
        let has_ending = self.ending.is_some() && line.inner == 1;
        let ending = if has_ending { 0.0 } else { NARROWING * (2 * search.lanes).ilog2() as f32 };
        let calls = CALLS / search.lines_in_tile(line) / search.effort;
        (vectors >= FEWEST_VECTORS).then(|| line.axis.count as f32 * (WRAPPED.of(vectors) + ending + calls))
    }
}

impl ScanLoop for WrappedLoop {
    fn spare_bytes(&self, _: &Axis, states: usize) -> usize {
        states / 2
    }

    unsafe fn run(&self, scanner: &mut Scanner<'_>, lines: Lines) {
        let Lines { planes, along, across, .. } = lines;
        let ScanStep { first, later, .. } = scanner.step;
        let state = along.dst;
        let ending = self.ending.as_ref().filter(|_| across == 1);
        let ends =
            |cells: usize| ending.filter(|kernel| (kernel.lanes..WRAPPED_VECTORS * kernel.lanes).contains(&cells));
        for (index, window) in scanner.windows.clone().enumerate() {
            let span = scanner.axis.span(window);
            let mut src = lines.at.advanced(&along, span.first.saturating_sub(scanner.origin)).src;
            let mut scan = first;
            let mut cells = span.cells;
            let mut cell = along.src;
            let mut pitch = planes.src;
            let mut spare = scanner.step.spare;
            while cells >= WRAPPED_CELLS && ends(cells).is_none() {
                let width = (1 << (cells / 4).ilog2()).min(scan.strip);
                let rows = cells / width;
                let rest = cells % width;
                // Half of `cells` at most, as the buffers were sized for.
                let dst_pitch = (width + rest) as isize * state;
                let at = Cursor::new(src, scanner.workspace.buffer(spare[0], planes.len * dst_pitch as usize));
                let planes = Loop { src: pitch, dst: dst_pitch, ..planes };
                let along = Loop { src: width as isize * cell, ..Loop::ONCE };
                // SAFETY: the rows and the rest are the window's cells, and the buffer has room for a row and the rest.
                unsafe {
                    scanner.call(
                        scan,
                        Lines { at, planes, along, across: width * across },
                        std::slice::from_ref(&(0..rows)),
                    );
                    if rest > 0 {
                        let at = Cursor::new(at.src, at.dst.offset(width as isize * state));
                        scanner.call(
                            scan,
                            Lines { at, planes, along, across: rest * across },
                            std::slice::from_ref(&(rows..rows + 1)),
                        );
                    }
                }
                (scan, src, cells, cell, pitch) = (later, at.dst, width + rest, state, dst_pitch);
                spare.reverse();
            }
            let at = Cursor::new(src, lines.at.advanced(&along, index).dst);
            let left = Lines { at, planes: Loop { src: pitch, ..planes }, along: Loop { src: cell, ..along }, across };
            // SAFETY: `cells` cells are at `src` in each plane.
            unsafe { scanner.whole(ends(cells), scan, left, cells) };
        }
    }
}
