//! What the loops for windows of stride 1 share. Neighbouring windows have all cells but one in common, and each of
//! [`rolling`](super::rolling), [`blocks`](super::blocks) and [`doubling`](super::doubling) reuses that work.

use super::ahead::Ahead;
use super::blocks::Blocks;
use super::doubling::Doubling;
use super::fold::Folding;
use super::rolling::{Rolling, RollingShuffled};
use super::shuffled::Group;
use super::stencil::{Setting, Tap};
use super::{Cursor, Loop};
use crate::simd::{Compiled, Isa, Kind, Lane, Widths};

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
        let at = Cursor::new(at.advanced(&along, skipped).from, at.advanced(&along, first).to);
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
    pub ahead: *mut Ahead,
}

/// Those of the loops that a fold has.
#[derive(Clone, Default)]
pub(crate) struct Slides {
    pub rolling: Option<Widths<SlideArgs>>,
    pub rolling_shuffled: Option<Widths<SlideArgs>>,
    pub blocks: Option<Widths<SlideArgs>>,
    pub doubling: Option<Widths<SlideArgs>>,
}

impl Slides {
    pub fn new<F: Folding>(isa: Isa) -> Self {
        let mut slides = Self::default();
        if const { F::Lane::HAS_VECTORS } {
            slides.blocks = Some(Widths::new::<Blocks<F>>(isa));
            slides.doubling = Compiled::shuffling::<Doubling<F>>(isa).map(Widths::from);
        }
        // Each type takes time to compile, and a stencil serves the others.
        if const { matches!(F::Lane::KIND, Kind::U8 | Kind::I16 | Kind::F32) } {
            slides.rolling = Some(Widths::new::<Rolling<F>>(isa));
            slides.rolling_shuffled = Compiled::shuffling::<RollingShuffled<F>>(isa).map(Widths::from);
        }
        slides
    }
}

/// Runs `$work` with `$hasty` set if that is faster for the fold `$fold`, and without if it then reports a NaN.
macro_rules! hastily {
    ($fold:ty, $hasty:ident => $work:expr) => {
        let mut done = false;
        if const { <$fold>::IDEMPOTENT && <$fold>::Lane::IS_FLOAT && !V::KEEPS_NAN } {
            let $hasty = true;
            done = !$work;
        }
        if !done {
            let $hasty = false;
            $work;
        }
    };
}

pub(super) use hastily;
