//! Loop nests: a kernel runs the innermost levels, and a nest counts off the rest.

use crate::kernel::ahead::Ahead;
use crate::kernel::transpose::Copier;
use crate::kernel::{Cursor, Loop, with_bits};
use crate::layout::PerAxis;
use crate::simd::{Bypass, LINE};
use crate::threads::Checkpoint;
use std::mem::MaybeUninit;

/// Loops, outermost first, with those merged that make one longer loop.
#[derive(Default)]
pub(super) struct Nest {
    loops: PerAxis<Loop>,
    empty: bool,
}

/// What a kernel takes for each vector of its run.
#[derive(Clone, Copy)]
pub(super) struct Cost {
    pub lanes: usize,
    pub cycles: usize,
}

impl Nest {
    /// Adds a loop inside the others.
    #[inline]
    pub fn push(&mut self, inner: Loop) {
        self.empty |= inner.len == 0;
        if inner.len <= 1 {
            return;
        }
        match self.loops.last_mut() {
            Some(outer) if outer.strides() == inner.strides().map(|stride| stride.wrapping_mul(inner.len as isize)) => {
                *outer = Loop { len: outer.len * inner.len, ..inner };
            }
            _ => self.loops.push(inner),
        }
    }

    /// Takes out the innermost loop.
    #[inline]
    pub fn pop(&mut self) -> Loop {
        self.loops.pop().unwrap_or(Loop::ONCE)
    }

    /// Takes out the innermost loop if it suits a kernel's vectors, and else a loop of one cell.
    #[inline]
    pub fn pop_if(&mut self, suits: impl FnOnce(&Loop) -> bool) -> Loop {
        if self.loops.last().is_some_and(suits) { self.pop() } else { Loop::ONCE }
    }

    #[inline]
    pub fn for_each(&self, at: Cursor, mut body: impl FnMut(Cursor)) {
        fn walk(outer: &Loop, inner: &[Loop], at: Cursor, body: &mut impl FnMut(Cursor)) {
            for step in 0..outer.len {
                match inner {
                    [] => body(at.advanced(outer, step)),
                    [next, rest @ ..] => walk(next, rest, at.advanced(outer, step), body),
                }
            }
        }
        match &self.loops[..] {
            _ if self.empty => {}
            [] => body(at),
            [outer, inner @ ..] => walk(outer, inner, at, &mut body),
        }
    }

    /// Like [`for_each`](Self::for_each), for a kernel that runs three more `loops`, the last with vectors. Where those
    /// would take long, it gets them a piece at a time, so that a call can be interrupted inside a tile.
    #[inline]
    pub fn for_each_piece(
        &self,
        at: Cursor,
        loops: [Loop; 3],
        cost: Cost,
        checkpoint: &mut Checkpoint,
        mut body: impl FnMut(Cursor, [Loop; 3]),
    ) {
        fn halve(at: Cursor, mut loops: [Loop; 3], cost: Cost, body: &mut impl FnMut(Cursor, [Loop; 3], usize)) {
            let cells = loops[0].len * loops[1].len * loops[2].len;
            let cycles = (cells >> cost.lanes.ilog2()).saturating_mul(cost.cycles);
            // Kernels take up to four vectors of a run at a time.
            let grains = [1, 1, 4 * cost.lanes];
            let Some(level) =
                (0..3).find(|&level| cycles > Checkpoint::CYCLES && loops[level].len >= 2 * grains[level])
            else {
                return body(at, loops, cycles);
            };
            let whole = loops[level];
            let half = whole.len / 2 / grains[level] * grains[level];
            for (start, len) in [(0, half), (half, whole.len - half)] {
                loops[level].len = len;
                halve(at.advanced(&whole, start), loops, cost, body);
            }
        }
        let mut body = |at, loops, cycles| {
            checkpoint.pass(cycles);
            body(at, loops);
        };
        self.for_each(at, |at| halve(at, loops, cost, &mut body));
    }

    /// Copies every cell of the nest.
    ///
    /// # Safety
    /// They are all valid on both sides, which do not overlap.
    pub unsafe fn copy(&mut self, at: Cursor, copier: &Copier, ahead: &mut Ahead) {
        let size = copier.size as isize;
        let write = self.pop();
        // SAFETY: the loops taken out and those left are together the nest.
        unsafe {
            if (write.from, write.to) == (size, size) && write.len * copier.size >= 16 {
                return self.for_each(at, |at| at.to.copy_from_nonoverlapping(at.from, write.len * copier.size));
            }
            if (write.from, write.to) == (0, size) && write.len * copier.size >= 16 {
                return with_bits!(size, T => self.for_each(at, |at| {
                    std::slice::from_raw_parts_mut(at.to.cast::<MaybeUninit<T>>(), write.len).fill(*at.from.cast());
                }));
            }
            let read = match self.loops.iter().rposition(|level| level.from == size) {
                Some(level) => self.loops.remove(level),
                None => self.pop(),
            };
            self.for_each(at, |at| copier.copy(at, read, write, ahead));
        }
    }

    /// As [`copy`](Self::copy), past the caches but for the ends of runs that fill no line.
    pub unsafe fn bypass(&mut self, at: Cursor, size: usize, bypass: Bypass, ahead: &mut Ahead) {
        /// The lines between ticks.
        const STRETCH: usize = 32;
        let bytes = size * self.pop_if(|run| [run.from, run.to] == [size as isize; 2]).len;
        // SAFETY: the head, the lines and the tail are together the run, and the fence follows.
        self.for_each(at, |Cursor { from, to, .. }| unsafe {
            let head = bytes.min(to.addr().wrapping_neg() % LINE);
            let lines = (bytes - head) / LINE;
            let tail = head + lines * LINE;
            for line in (0..lines).step_by(STRETCH) {
                bypass.copy(from.add(head + line * LINE), to.add(head + line * LINE), STRETCH.min(lines - line));
                ahead.tick(2 * STRETCH);
            }
            to.copy_from_nonoverlapping(from, head);
            to.add(tail).copy_from_nonoverlapping(from.add(tail), bytes - tail);
        });
        bypass.fence();
    }
}
