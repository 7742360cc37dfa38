//! Loop nests: a kernel runs the innermost levels, and a nest counts off the rest.

use crate::kernel::ahead::Ahead;
use crate::kernel::transpose::Copier;
use crate::kernel::{Cursor, Loop, with_bits};
use crate::layout::PerAxis;
use crate::simd::{Bypass, LINE};
use std::mem::MaybeUninit;

/// Loops, outermost first, with those merged that make one longer loop.
#[derive(Default)]
pub(super) struct Nest {
    loops: PerAxis<Loop>,
    empty: bool,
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
