//! What the loops for windows of stride 1 share. Neighbouring windows have all cells but one in common, and each of
//! those loops reuses that work.

use super::groups::ShuffledDim;
use super::kernel::Tap;
use super::shuffled::Group;
use super::step::{Call, Inner};
use crate::cpu::bounds::Reach;
use crate::cpu::loops::fold::stages::Stage;
use crate::cpu::numbers::real::float_bits;
use crate::cpu::reducers::folding::Setting;
use crate::cpu::schedule::writer::Writer;
use crate::cpu::simd::{Lane, Preconditions, Widths};
use crate::cpu::tile::Tile;
use crate::cpu::tile::cursor::{Cursor, Loop};
use crate::cpu::tile::nest::Nest;
use crate::cpu::tile::prefetch::Prefetcher;
use crate::geometry::Axis;
use std::ops::Range;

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
    /// At most `windows` of its windows, from `first` on.
    #[inline(always)]
    pub fn part(&self, at: Cursor, first: usize, windows: usize) -> (Cursor, Self) {
        let skipped = first.saturating_sub(self.lead);
        let lead = self.lead.saturating_sub(first);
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
    /// Memory to work in, which is aligned for any vector. A kernel checks for itself that it is enough.
    pub room: *mut [u8],
    pub prefetcher: *mut Prefetcher,
}

/// A number as a lane, which must be a float.
#[inline(always)]
pub(crate) fn float<T: Lane>(number: f64) -> T {
    T::with_bits(float_bits(number, size_of::<T>()))
}

impl Preconditions for SlideArgs {
    fn check(&self, _: usize) {
        let Slide { along, kernel, lead, cells } = self.slide;
        assert!(lead < kernel && along.len <= lead + cells, "some window has nothing but padding");
        let Self { at, planes, .. } = *self;
        let first_cells = Reach::of(at.src).along(planes.len, planes.src).along(cells, along.src);
        // SAFETY: the list outlives the call.
        unsafe { &*self.taps }.iter().for_each(|tap| first_cells.moved(tap.offset).assert_granted("a slide's tap"));
        Reach::of(at.dst).along(planes.len, planes.dst).along(along.len, along.dst).assert_granted("a slide's result");
    }
}

/// Runs a kernel that slides along the first of its stage's own dims.
pub(crate) struct Slider {
    dim: usize,
    kernels: Widths<SlideArgs>,
    takes_a_line: bool,
    room: Option<usize>,
    /// The dim inside, if the kernel shuffles that.
    shuffled: Option<ShuffledDim>,
}

impl Slider {
    pub fn new(stage: &Stage, kernels: &Widths<SlideArgs>) -> Self {
        let dim = stage.listed_and_own().1[0];
        Self { dim, kernels: kernels.clone(), takes_a_line: stage.line().is_some(), room: None, shuffled: None }
    }

    /// Gives the kernel a buffer of as many bytes as `bytes` says for the axis.
    pub fn with_room(self, writer: &mut Writer<'_>, bytes: impl FnOnce(&Axis) -> usize) -> Self {
        Self { room: Some(writer.new_buffer(bytes(&writer.pass.axes[self.dim]))), ..self }
    }

    pub fn shuffling(self, line: ShuffledDim) -> Self {
        Self { shuffled: Some(line), takes_a_line: false, ..self }
    }
}

impl Inner for Slider {
    fn room(&self) -> Option<usize> {
        self.room
    }

    fn bytes(&self) -> usize {
        self.shuffled.as_ref().map_or(0, ShuffledDim::bytes)
    }

    unsafe fn run(&self, call: &mut Call<'_, '_>, at: Cursor) {
        let groups = self.shuffled.as_ref().map(|line| line.take_over(call));
        let Call { tile: Tile { pass, windows, cells, .. }, taps, setting, room, prefetcher, .. } = *call;
        let dim = self.dim;
        let axis = &pass.axes[dim];
        let lead = (cells[dim].start as i64 - axis.origin(windows[dim].start)) as usize;
        let slide = Slide { along: call.walk.loops[dim], kernel: axis.extent(), lead, cells: cells[dim].len() };
        let mut nest = Nest::default();
        let len = if self.takes_a_line {
            call.walk.loops[..dim].iter().for_each(|&level| nest.push(level));
            cells[dim + 1..].iter().map(Range::len).product()
        } else {
            let size = call.stencils.size as isize;
            call.walk.nest(&mut nest, Some(dim));
            nest.pop_if(|run| groups.is_none() && (run.src, run.dst) == (size, size)).len
        };
        let kernel = self.kernels.fitting(len);
        let planes = nest.pop();
        let groups = groups.unwrap_or(&[]);
        // SAFETY: the loop offers itself only where its kernel's conditions hold, and the taps are real.
        nest.for_each(at, |at| unsafe {
            kernel.call(&SlideArgs { at, planes, slide, len, groups, taps, setting, room, prefetcher })
        });
    }
}
