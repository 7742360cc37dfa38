//! Runs a scan whose vectors lie along the pooled dim, by climbing a [`Ladder`].
//!
//! A few lines are copied end to end, with their padding between them. That is one long line without edges, over which
//! a stencil of four taps makes each rung from the one below, and a last one makes the windows.

use super::scans::{Lines, Scanner};
use crate::kernel::stencil::{Setting, StencilArgs, Tap};
use crate::kernel::{Cursor, Loop};
use crate::plan::ladder::{Ladder, RADIX, RUNG_BYTES};
use std::ops::Range;

impl Scanner<'_> {
    /// # Safety
    /// The lines are valid and dense, and the ladder [suits](Ladder::suits) them.
    pub(super) unsafe fn climb(&mut self, lines: Lines, ladder: &Ladder) {
        let (sliding, cell) = (self.axis.sliding().expect("the ladder suits the axis"), lines.along.from as usize);
        let (room, overlap) = (RUNG_BYTES / cell, sliding.extent() - 1);
        let offset = |rung: usize, tap: usize| Tap {
            offset: (rung * RUNG_BYTES + tap * sliding.dilation * cell) as isize,
            tag: 0,
        };
        let mut parts = std::mem::take(&mut self.workspace.notes[self.notes].taps);
        parts.clear();
        parts.extend(ladder.parts.iter().map(|&(rung, tap)| offset(rung, tap)));
        let base = self.workspace.buffer(self.step.spare[0], (ladder.rungs + 1) * RUNG_BYTES);

        let each = self.windows.len().div_ceil(self.windows.len().div_ceil(room - overlap));
        for first in self.windows.clone().step_by(each) {
            let windows = first..self.windows.end.min(first + each);
            let (Range { start, end }, span) = (self.axis.reach(&windows), windows.len() + overlap);
            let lead = (start as i64 - self.axis.origin(first)).clamp(0, span as i64) as usize;
            // A line's padding also serves its neighbour.
            let pitch = end - start + lead.max(span - lead - (end - start));
            let batch = lines.planes.len.min((room - span) / pitch + 1);
            let from = lines.at.advanced(&lines.along, start - self.origin).from;
            let at = Cursor::new(from, lines.at.advanced(&lines.along, first - self.windows.start).to);
            // SAFETY: a batch takes at most `room` positions of each rung. A rung is shorter than the one below by the
            // reach of its taps, and the parts of the last window end where the batch does.
            unsafe {
                if end - start < span {
                    (self.step.reducer.fill)(base, ((batch - 1) * pitch + span) * lines.across);
                }
                for plane in (0..lines.planes.len).step_by(batch) {
                    let (Cursor { from, to, .. }, len) =
                        (at.advanced(&lines.planes, plane), batch.min(lines.planes.len - plane));
                    let (apart, mut cells) = ((pitch * cell) as isize, (len - 1) * pitch + span);
                    let rows = Loop::new(len, lines.planes.from, apart);
                    self.stencil(
                        Cursor::new(from, base.add(lead * cell)),
                        rows,
                        (end - start) * lines.across,
                        &[offset(0, 0)],
                    );
                    for rung in 0..ladder.rungs {
                        let run = RADIX.pow(rung as u32);
                        let taps: [Tap; RADIX] = std::array::from_fn(|part| offset(rung, part * run));
                        cells -= (RADIX - 1) * run * sliding.dilation;
                        self.stencil(
                            Cursor::new(base, base.add((rung + 1) * RUNG_BYTES)),
                            Loop::ONCE,
                            cells * lines.across,
                            &taps,
                        );
                    }
                    let rows = Loop::new(len, apart, lines.planes.to);
                    self.stencil(Cursor::new(base, to), rows, windows.len() * lines.across, &parts);
                }
            }
        }
        self.workspace.notes[self.notes].taps = parts;
    }

    /// Reduces the taps of `len` contiguous cells in each row.
    unsafe fn stencil(&self, at: Cursor, rows: Loop, len: usize, taps: &[Tap]) {
        let reducer = &self.step.reducer;
        let run = Loop::new(len, reducer.size as isize, reducer.size as isize);
        let setting = Setting { constant: 0, counted: false, bytes: false, doubted: std::ptr::null() };
        let args = StencilArgs { at, planes: Loop::ONCE, rows, run, taps, setting, ahead: self.ahead };
        if len > 0 {
            // SAFETY: the kernel fits the run, a monoid doubts nothing, and the caller vouches for the cells.
            unsafe { reducer.stencils.across.fitting(len).call(&args) }
        }
    }
}
