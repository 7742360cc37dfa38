//! Runs [`BufferedDoubling`] on a tile.
//!
//! A few lines are copied end to end, with their padding between them. That is one long line without edges. A stencil
//! of four taps makes the runs of each round from those of the round before, and a last one makes the windows.

use super::scans::{Lines, Scanner};
use crate::cpu::kernel::cursor::{Cursor, Loop};
use crate::cpu::kernel::loops::stencil::{Setting, StencilArgs, Tap};
use crate::cpu::schedule::doubling::{BufferedDoubling, RADIX};
use crate::cpu::tuning::ROUND_BYTES;
use std::ops::Range;

impl Scanner<'_> {
    /// # Safety
    /// The lines are valid and dense, and the method [suits](BufferedDoubling::suits) them.
    pub(super) unsafe fn double(&mut self, lines: Lines, doubling: &BufferedDoubling) {
        let (sliding, cell) =
            (self.axis.sliding().expect("only sliding windows are doubled"), lines.along.src as usize);
        let (room, overlap) = (ROUND_BYTES / cell, sliding.extent() - 1);
        let offset = |round: usize, tap: usize| Tap {
            offset: (round * ROUND_BYTES + tap * sliding.dilation * cell) as isize,
            tap_index: 0,
        };
        let mut parts = std::mem::take(&mut self.workspace.caches[self.number].taps);
        parts.clear();
        parts.extend(doubling.parts.iter().map(|&(round, tap)| offset(round, tap)));
        let base = self.workspace.buffer(self.step.spare[0], (doubling.rounds + 1) * ROUND_BYTES);

        let each = self.windows.len().div_ceil(self.windows.len().div_ceil(room - overlap));
        for first in self.windows.clone().step_by(each) {
            let windows = first..self.windows.end.min(first + each);
            let (Range { start, end }, span) = (self.axis.cells_with_halo(&windows), windows.len() + overlap);
            let lead = (start as i64 - self.axis.origin(first)).clamp(0, span as i64) as usize;
            // A line's padding also serves its neighbour.
            let pitch = end - start + lead.max(span - lead - (end - start));
            let batch = lines.planes.len.min((room - span) / pitch + 1);
            let src = lines.at.advanced(&lines.along, start - self.origin).src;
            let at = Cursor::new(src, lines.at.advanced(&lines.along, first - self.windows.start).dst);
            // SAFETY: a batch takes at most `room` positions of each round. A round is shorter than the one before by
            // the extent of its taps, and the parts of the last window end where the batch does.
            unsafe {
                if end - start < span {
                    (self.step.reducer.fill)(base, ((batch - 1) * pitch + span) * lines.across);
                }
                for plane in (0..lines.planes.len).step_by(batch) {
                    let (Cursor { src, dst, .. }, len) =
                        (at.advanced(&lines.planes, plane), batch.min(lines.planes.len - plane));
                    let (apart, mut cells) = ((pitch * cell) as isize, (len - 1) * pitch + span);
                    let rows = Loop::new(len, lines.planes.src, apart);
                    self.stencil(
                        Cursor::new(src, base.add(lead * cell)),
                        rows,
                        (end - start) * lines.across,
                        &[offset(0, 0)],
                    );
                    for round in 0..doubling.rounds {
                        let run = RADIX.pow(round as u32);
                        let taps: [Tap; RADIX] = std::array::from_fn(|part| offset(round, part * run));
                        cells -= (RADIX - 1) * run * sliding.dilation;
                        self.stencil(
                            Cursor::new(base, base.add((round + 1) * ROUND_BYTES)),
                            Loop::ONCE,
                            cells * lines.across,
                            &taps,
                        );
                    }
                    let rows = Loop::new(len, apart, lines.planes.dst);
                    self.stencil(Cursor::new(base, dst), rows, windows.len() * lines.across, &parts);
                }
            }
        }
        self.workspace.caches[self.number].taps = parts;
    }

    /// Reduces the taps of `len` contiguous cells in each row.
    ///
    /// # Safety
    /// Those taps and the results are valid.
    unsafe fn stencil(&self, at: Cursor, rows: Loop, len: usize, taps: &[Tap]) {
        let reducer = &self.step.reducer;
        let stencils = reducer.stencils.as_ref().expect("the loop was chosen among those that exist");
        let run = Loop::new(len, reducer.size as isize, reducer.size as isize);
        let setting = Setting {
            query: Default::default(),
            constant: 0,
            counted: false,
            bytes: false,
            out_of_range: std::ptr::null(),
        };
        let args = StencilArgs { at, planes: Loop::ONCE, rows, run, taps, setting, prefetcher: self.prefetcher };
        if len > 0 {
            // SAFETY: the kernel fits the run, a plain monoid never sets `out_of_range`, and the cells are valid.
            unsafe { stencils.across.fitting(len).call(&args) }
        }
    }
}
