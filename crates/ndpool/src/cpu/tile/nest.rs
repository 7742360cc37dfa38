//! Loop nests: a kernel runs the innermost levels, and a nest counts off the rest.

use super::cursor::{Cursor, Loop};
use super::prefetch::Prefetcher;
use super::transpose::Copier;
use crate::array::PerAxis;
use crate::cpu::numbers::dispatch::with_size;
use crate::cpu::simd::{LINE, NonTemporal};
use crate::cpu::threads::Checkpoint;
use std::mem::MaybeUninit;

/// A run of this many bytes is copied by `memcpy`.
const SHORTEST_MEMCPY: usize = 16;
/// The lines of a non-temporal copy between two ticks of the prefetcher.
const NON_TEMPORAL_STRETCH: usize = 32;

/// Loops, outermost first, with those merged that make one longer loop.
#[derive(Clone, Default)]
pub(crate) struct Nest {
    loops: PerAxis<Loop>,
    empty: bool,
}

/// What a kernel takes for each vector of its run.
#[derive(Clone, Copy)]
pub(crate) struct VectorCost {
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
        cost: VectorCost,
        checkpoint: &mut Checkpoint,
        mut body: impl FnMut(Cursor, [Loop; 3]),
    ) {
        fn halve(at: Cursor, mut loops: [Loop; 3], cost: VectorCost, body: &mut impl FnMut(Cursor, [Loop; 3], usize)) {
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
    pub unsafe fn copy(&mut self, at: Cursor, copier: &Copier, prefetcher: &mut Prefetcher) {
        let size = copier.size as isize;
        let write = self.pop();
        // SAFETY: the loops taken out and those left are together the nest.
        unsafe {
            if (write.src, write.dst) == (size, size) && write.len * copier.size >= SHORTEST_MEMCPY {
                return self.for_each(at, |at| at.dst.copy_from_nonoverlapping(at.src, write.len * copier.size));
            }
            if (write.src, write.dst) == (0, size) && write.len * copier.size >= SHORTEST_MEMCPY {
                return with_size!(size, T => self.for_each(at, |at| {
                    std::slice::from_raw_parts_mut(at.dst.cast::<MaybeUninit<T>>(), write.len).fill(*at.src.cast());
                }));
            }
            let read = match self.loops.iter().rposition(|level| level.src == size) {
                Some(level) => self.loops.remove(level),
                None => self.pop(),
            };
            self.for_each(at, |at| copier.copy(at, read, write, prefetcher));
        }
    }

    /// As [`copy`](Self::copy), past the caches but for the ends of runs that fill no line.
    ///
    /// # Safety
    /// As for `copy`.
    pub unsafe fn non_temporal(
        &mut self,
        at: Cursor,
        size: usize,
        non_temporal: NonTemporal,
        prefetcher: &mut Prefetcher,
    ) {
        let bytes = size * self.pop_if(|run| [run.src, run.dst] == [size as isize; 2]).len;
        // SAFETY: the head, the lines and the tail are together the run, and the fence follows.
        self.for_each(at, |Cursor { src, dst, .. }| unsafe {
            let head = bytes.min(dst.addr().wrapping_neg() % LINE);
            let lines = (bytes - head) / LINE;
            let tail = head + lines * LINE;
            for line in (0..lines).step_by(NON_TEMPORAL_STRETCH) {
                non_temporal.copy(
                    src.add(head + line * LINE),
                    dst.add(head + line * LINE),
                    NON_TEMPORAL_STRETCH.min(lines - line),
                );
                prefetcher.tick(2 * NON_TEMPORAL_STRETCH);
            }
            dst.copy_from_nonoverlapping(src, head);
            dst.add(tail).copy_from_nonoverlapping(src.add(tail), bytes - tail);
        });
        non_temporal.fence();
    }
}
