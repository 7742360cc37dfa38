//! What the loops for windows of stride 1 share. Neighbouring windows have all cells but one in common, and each of
//! those loops reuses that work.

use super::shuffled::Group;
use super::stencil::{Setting, Tap};
use crate::cpu::kernel::cursor::{Cursor, Loop};
use crate::cpu::kernel::numbers::real::float_bits;
use crate::cpu::kernel::prefetch::Prefetcher;
use crate::cpu::simd::{Lane, Preconditions};

/// Windows along one loop, of which each has a real cell. The cursor is at the first cell and the first result.
#[derive(Clone, Copy)]
pub(crate) struct Slide {
    /// Its length counts windows.
    pub along: Loop,
    pub kernel: usize,
    /// The padding in the first window.
    pub lead: usize,
    pub cells: usize,
}

impl Slide {
    /// At most `windows` of them, from `first` on.
    #[inline(always)]
    pub fn part(&self, at: Cursor, first: usize, windows: usize) -> (Cursor, Self) {
        let (skipped, lead) = (first.saturating_sub(self.lead), self.lead.saturating_sub(first));
        let along = Loop { len: windows.min(self.along.len - first), ..self.along };
        let cells = (self.cells - skipped).min(along.len + self.kernel - 1 - lead);
        let at = Cursor::new(at.advanced(&along, skipped).src, at.advanced(&along, first).dst);
        (at, Self { along, lead, cells, ..*self })
    }
}

/// Valid if, in every plane, `len` contiguous cells are at each position of the slide and each tap from there, and at
/// each result. Each kernel has more conditions.
pub(crate) struct SlideArgs {
    pub at: Cursor,
    pub planes: Loop,
    pub slide: Slide,
    pub len: usize,
    /// If the kernel shuffles a line, these take the place of `len`.
    pub groups: *const [Group],
    pub taps: *const [Tap],
    pub setting: Setting,
    /// It is aligned for any vector.
    pub room: *mut u8,
    pub prefetcher: *mut Prefetcher,
}

/// A number as a lane, which must be a float.
#[inline(always)]
pub(super) fn float<T: Lane>(number: f64) -> T {
    T::with_bits(float_bits(number, size_of::<T>()))
}

impl Preconditions for SlideArgs {
    fn check(&self, _: usize) {
        let Slide { along, kernel, lead, cells } = self.slide;
        assert!(lead < kernel && along.len <= lead + cells, "some window has nothing but padding");
    }
}
