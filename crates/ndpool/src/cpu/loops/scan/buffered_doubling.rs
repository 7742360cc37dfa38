//! Puts a window of stride 1 together from runs of 1, 4, 16 and more of its cells.
//!
//! A few lines are copied end to end, with their padding between them. That is one long line without edges. A stencil
//! of four taps makes the runs of each round from those of the round before, and a last one makes the windows.

use super::ScanLoop;
use super::step::{Lines, Scanner};
use crate::cpu::loops::fold::reducer::fill;
use crate::cpu::loops::fold::search::Search;
use crate::cpu::loops::fold::stages::{AxisLoop, Line, Needs, Traits};
use crate::cpu::loops::stencil::fold_taps::FoldTaps;
use crate::cpu::loops::stencil::kernel::{Stencil, StencilArgs, Tap};
use crate::cpu::loops::stencil::plain::{LINE_START, MAX_TAPS, STENCIL};
use crate::cpu::reducers::folding::{Combine, Setting};
use crate::cpu::simd::{Isa, Widths};
use crate::cpu::tile::cursor::{Cursor, Loop};
use crate::cpu::tuning::Choice;
use crate::geometry::{Axis, Sliding};
use arrayvec::ArrayVec;
use std::ops::Range;

/// The runs of one round that make a run of the next.
const RADIX: usize = 4;
/// The bytes that each round works in, unless the windows need more: together they stay in the nearest cache.
const ROUND_BYTES: usize = 8192;
/// The most bytes that a window spans. The rounds of a longer one would leave the second cache too.
const MOST_WINDOW_BYTES: usize = 1 << 17;
/// The factor on rounds that have left the nearest.
const SPILLED: f32 = 1.5;
/// The factor on all that it does.
const FACTOR: f32 = 0.6;
/// For a round.
const ROUND: f32 = 6.0;
/// For copying a line in.
const COPY: f32 = 3.9;
/// In bytes. Wider lanes are cheap to transpose, and van Herk's method then reads each cell fewer times.
const WIDEST_LANE: usize = 2;
/// A kernel that fits a round has up to 15 of its longest runs, and 3 of each shorter kind.
const MOST_PARTS: usize = 48;

/// Long windows along a row of narrow cells.
pub(crate) struct BufferedDoublingLoop {
    stencil: Widths<StencilArgs>,
    size: usize,
    idempotent: bool,
    /// As [`Reducer::fill`].
    fill: unsafe fn(*mut u8, usize),
}

impl BufferedDoublingLoop {
    pub const CHOICE: Choice = Choice("BufferedDoubling");
    pub const OF_RECORDS: Option<Self> = None;

    pub fn compile<M: Combine>(isa: Isa) -> Option<Self> {
        if const { size_of::<M::Lane>() <= WIDEST_LANE } {
            Some(Self {
                stencil: Widths::new::<Stencil<FoldTaps<M>>>(isa),
                size: size_of::<M::Lane>(),
                idempotent: M::IDEMPOTENT,
                fill: fill::<M>,
            })
        } else {
            None
        }
    }

    /// A round has room for two windows of single cells, so that halos at most double the work.
    fn round_bytes(&self, sliding: &Sliding) -> usize {
        (2 * sliding.extent().saturating_mul(self.size).min(MOST_WINDOW_BYTES)).next_multiple_of(ROUND_BYTES)
    }
}

impl AxisLoop for BufferedDoublingLoop {
    fn choice(&self) -> Choice {
        Self::CHOICE
    }

    fn traits(&self) -> Traits {
        Traits { is_scan: true, needs: Needs::DenseLine, ..Traits::default() }
    }

    fn along(&self, search: &Search<'_>, line: &Line<'_>) -> Option<f32> {
        let Line { axis, inner, .. } = *line;
        let bytes = inner.saturating_mul(search.size);
        let fits = |own: &&Sliding| {
            own.stride == 1 && own.kernel > MAX_TAPS && own.extent().saturating_mul(bytes) <= self.round_bytes(own) / 2
        };
        let sliding = axis.sliding().filter(fits).filter(|_| inner < search.lanes)?;
        let Runs { rounds, parts } = Runs::new(sliding.kernel, self.idempotent);
        // Each stretch of a line that fills a buffer has its own halo, which short lines share.
        let (len, room) = (axis.len as f32, self.round_bytes(sliding));
        let padded = len + sliding.extent() as f32 * (len * bytes as f32 / room as f32).max(0.5);
        let round = if room > ROUND_BYTES { SPILLED * ROUND } else { ROUND };
        let doubling = round * rounds as f32 * padded * inner as f32 / search.lanes as f32;
        let copying = COPY * search.vectors(axis.len * inner);
        let merging = STENCIL.of(parts.len() as f32) * search.vectors(axis.count * inner);
        Some(FACTOR * (doubling + copying + merging) + LINE_START)
    }
}

impl ScanLoop for BufferedDoublingLoop {
    fn spare_bytes(&self, axis: &Axis, _: usize) -> usize {
        axis.sliding().map_or(0, |own| (Runs::new(own.kernel, self.idempotent).rounds + 1) * self.round_bytes(own))
    }

    unsafe fn run(&self, scanner: &mut Scanner<'_>, lines: Lines) {
        let sliding = scanner.axis.sliding().expect("only sliding windows are doubled");
        let cell = lines.along.src as usize;
        let bytes = self.round_bytes(sliding);
        let room = bytes / cell;
        let overlap = sliding.extent() - 1;
        let offset = |round: usize, tap: usize| Tap {
            offset: (round * bytes + tap * sliding.dilation * cell) as isize,
            tap_index: 0,
        };
        let Runs { rounds, parts } = Runs::new(sliding.kernel, self.idempotent);
        let parts: ArrayVec<Tap, MOST_PARTS> = parts.iter().map(|&(round, tap)| offset(round, tap)).collect();
        let base = scanner.workspace.buffer(scanner.step.spare[0], (rounds + 1) * bytes);

        let each = scanner.windows.len().div_ceil(scanner.windows.len().div_ceil(room - overlap));
        for first in scanner.windows.clone().step_by(each) {
            let windows = first..scanner.windows.end.min(first + each);
            let Range { start, end } = scanner.axis.cells_with_halo(&windows);
            let span = windows.len() + overlap;
            let lead = (start as i64 - scanner.axis.origin(first)).clamp(0, span as i64) as usize;
            // A line's padding also serves its neighbour.
            let pitch = end - start + lead.max(span - lead - (end - start));
            let batch = lines.planes.len.min((room - span) / pitch + 1);
            let src = lines.at.advanced(&lines.along, start - scanner.origin).src;
            let at = Cursor::new(src, lines.at.advanced(&lines.along, first - scanner.windows.start).dst);
            // SAFETY: a batch takes at most `room` positions of each round. A round is shorter than the one before by
            // the extent of its taps, and the parts of the last window end where the batch does.
            unsafe {
                if end - start < span {
                    (self.fill)(base, ((batch - 1) * pitch + span) * lines.across);
                }
                for plane in (0..lines.planes.len).step_by(batch) {
                    let Cursor { src, dst, .. } = at.advanced(&lines.planes, plane);
                    let len = batch.min(lines.planes.len - plane);
                    let apart = (pitch * cell) as isize;
                    let mut cells = (len - 1) * pitch + span;
                    let rows = Loop::new(len, lines.planes.src, apart);
                    self.merge(
                        scanner,
                        Cursor::new(src, base.add(lead * cell)),
                        rows,
                        (end - start) * lines.across,
                        &[offset(0, 0)],
                    );
                    for round in 0..rounds {
                        let run = RADIX.pow(round as u32);
                        let taps: [Tap; RADIX] = std::array::from_fn(|part| offset(round, part * run));
                        cells -= (RADIX - 1) * run * sliding.dilation;
                        self.merge(
                            scanner,
                            Cursor::new(base, base.add((round + 1) * bytes)),
                            Loop::ONCE,
                            cells * lines.across,
                            &taps,
                        );
                    }
                    let rows = Loop::new(len, apart, lines.planes.dst);
                    self.merge(scanner, Cursor::new(base, dst), rows, windows.len() * lines.across, &parts);
                }
            }
        }
    }
}

impl BufferedDoublingLoop {
    /// Reduces the taps of `len` contiguous cells in each row.
    ///
    /// # Safety
    /// Those taps and the results are valid.
    unsafe fn merge(&self, scanner: &Scanner<'_>, at: Cursor, rows: Loop, len: usize, taps: &[Tap]) {
        let size = scanner.step.later.src_size as isize;
        let run = Loop::new(len, size, size);
        let setting = Setting {
            query: Default::default(),
            constant: 0,
            counted: false,
            bytes: false,
            out_of_range: std::ptr::null(),
        };
        let args = StencilArgs { at, planes: Loop::ONCE, rows, run, taps, setting, prefetcher: scanner.prefetcher };
        if len > 0 {
            // SAFETY: the kernel fits the run, a plain monoid never sets `out_of_range`, and the cells are valid.
            unsafe { self.stencil.fitting(len).call(&args) }
        }
    }
}

/// The runs that a window is made of.
struct Runs {
    /// How many times longer runs are made from shorter ones.
    rounds: usize,
    /// The runs that make a window: the round that made each, and the tap at which it starts.
    parts: ArrayVec<(usize, usize), MOST_PARTS>,
}

impl Runs {
    /// The cheapest for a kernel. Runs may overlap if the reduction is idempotent.
    fn new(kernel: usize, idempotent: bool) -> Self {
        let with_rounds = |rounds: usize| {
            let mut parts = ArrayVec::new();
            let mut done = 0;
            for round in (0..=rounds).rev() {
                let run = RADIX.pow(round as u32);
                while done + if idempotent { 1 } else { run } <= kernel {
                    parts.push((round, done.min(kernel - run)));
                    done += run;
                }
            }
            Self { rounds, parts }
        };
        let most = kernel.ilog(RADIX) as usize;
        let cost = |runs: &Self| ROUND * runs.rounds as f32 + runs.parts.len() as f32;
        let [fewer, more] = [most - 1, most].map(with_rounds);
        if cost(&more) < cost(&fewer) { more } else { fewer }
    }
}
