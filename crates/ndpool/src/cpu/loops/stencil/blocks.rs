//! Reduces windows of stride 1 and a few dozen cells along one axis, with vectors that lie across it.
//!
//! It is van Herk's method for equal windows, which need no list. The parts before a pivot wait on
//! the stack, so each result is written once, and finished.

use super::slide::{Slide, SlideArgs, Slider};
use super::step::Inner;
use super::{StencilLoop, Stencils};
use crate::cpu::loops::fold::search::Search;
use crate::cpu::loops::fold::stages::{AxisLoop, Line, Stage, Traits};
use crate::cpu::loops::scan::horizontal::MAX_VECTORS;
use crate::cpu::reducers::folding::{Folding, any_nan, check_nan, fast_path_first};
use crate::cpu::schedule::writer::Writer;
use crate::cpu::simd::{Isa, Kernel, Lane, Vector, Widths};
use crate::cpu::tile::cursor::Cursor;
use crate::cpu::tuning::Choice;
use std::marker::PhantomData;
use std::mem::MaybeUninit;

/// For each cell, and for each window.
const EACH_CELL: f32 = 2.7;
const EACH_WINDOW: f32 = 3.8;

/// Van Herk's method for equal windows of stride 1 and up to 32 cells.
pub(crate) struct BlocksLoop(Widths<SlideArgs>);

impl BlocksLoop {
    pub const CHOICE: Choice = Choice("Blocks");

    pub fn compile<F: Folding>(isa: Isa) -> Option<Self> {
        if const { F::Lane::HAS_VECTORS } { Some(Self(Widths::new::<Blocks<F>>(isa))) } else { None }
    }
}

impl AxisLoop for BlocksLoop {
    fn choice(&self) -> Choice {
        Self::CHOICE
    }

    fn traits(&self) -> Traits {
        Traits { own_dims: 1, slides: true, cannot_count: true, has_long_chains: true, ..Traits::default() }
    }

    fn along(&self, search: &Search<'_>, line: &Line<'_>) -> Option<f32> {
        let Line { axis, inner, .. } = *line;
        axis.unit_kernel()
            .filter(|&kernel| kernel <= MAX_BLOCK_KERNEL && inner >= search.lanes && affords_chains(search))?;
        Some(search.pairs(inner) * (EACH_CELL * axis.len as f32 + EACH_WINDOW * axis.count as f32))
    }
}

impl StencilLoop for BlocksLoop {
    fn inner(&self, _: &mut Writer<'_>, stage: &Stage, _: &Stencils, _: &dyn Fn(usize) -> i64) -> Box<dyn Inner> {
        Box::new(Slider::new(stage, &self.0))
    }
}

/// Whether each dim may add up its cells in one chain, within the error that a sum is allowed.
fn affords_chains(search: &Search<'_>) -> bool {
    /// The roundings in 32 eps, less those of a division; and the most of any loop along one dim.
    const ROUNDINGS: usize = 62;
    const LONGEST: usize = MAX_VECTORS + 4;
    search.idempotent
        || search.axes.iter().map(|axis| axis.max_cells().min(LONGEST).saturating_sub(1)).sum::<usize>() <= ROUNDINGS
}

/// A sum of a window is up to one chain of additions, whose error this bounds.
pub(crate) const MAX_BLOCK_KERNEL: usize = 32;

/// The slide's kernel is at most [`MAX_BLOCK_KERNEL`], and `len` fills a vector. It has no taps.
pub(crate) struct Blocks<F>(PhantomData<F>);

impl<F: Folding> Kernel for Blocks<F> {
    type Lane = F::Lane;
    type Args = SlideArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = F::Lane>>(args: &SlideArgs) {
        let last = (args.len - V::LANES) * size_of::<F::Lane>();
        for plane in 0..args.planes.len {
            let at = args.at.advanced(&args.planes, plane);
            let mut x = 0;
            // SAFETY: the last vectors of a strip are moved back until they fit in `len`.
            unsafe {
                while V::LANES > 1 && x + 2 * V::BYTES < last {
                    let vectors = [x, x + V::BYTES, x + 2 * V::BYTES, (x + 3 * V::BYTES).min(last)];
                    fast_path_first!(F, fast => strip::<F, V, 4>(args, at, vectors, fast));
                    x += 4 * V::BYTES;
                }
                while x < last + V::BYTES {
                    fast_path_first!(F, fast => strip::<F, V, 2>(args, at, [x.min(last), (x + V::BYTES).min(last)], fast));
                    x += 2 * V::BYTES;
                }
            }
        }
    }
}

/// Reduces the vectors at these offsets. Returns whether the fast path may have lost a NaN.
///
/// # Safety
/// As for [`Kernel::run`], and each vector lies inside `len`.
#[inline(always)]
unsafe fn strip<F: Folding, V: Vector<Lane = F::Lane>, const U: usize>(
    args: &SlideArgs,
    at: Cursor,
    vectors: [usize; U],
    fast: bool,
) -> bool {
    let Slide { along, kernel, lead, cells } = args.slide;
    let mut dst = at.dst;
    // SAFETY: only real cells are read. A window has one, so its part before the pivot has been written.
    unsafe {
        let identity = V::splat(F::IDENTITY);
        let constant = V::splat(Lane::with_bits(args.setting.constant));
        let mut before = [MaybeUninit::<[V; U]>::uninit(); MAX_BLOCK_KERNEL];
        let mut sums = [V::splat(Lane::ZERO); U];
        let prefetcher = &mut *args.prefetcher;
        macro_rules! take {
            ($totals:ident, $cell:expr) => {
                let src = at.src.offset($cell as isize * along.src);
                for index in 0..U {
                    let cell = V::load(src.add(vectors[index]));
                    check_nan(&mut sums[index], cell);
                    $totals[index] = F::combine($totals[index], F::enter(cell, constant, fast), fast);
                }
            };
        }
        let mut first = 0;
        while first < along.len {
            let pivot = first + kernel - lead;
            let padding = lead.saturating_sub(first);
            let mut totals = [identity; U];
            for cell in (pivot + padding - kernel..pivot.min(cells)).rev() {
                take!(totals, cell);
                before.get_unchecked_mut(cell + kernel - pivot).write(totals);
            }
            totals = [identity; U];
            for window in 0..kernel.min(along.len - first) {
                let before = before.get_unchecked(window.max(padding)).assume_init();
                for index in 0..U {
                    let total = F::combine(before[index], totals[index], fast);
                    F::finish(total, constant, fast, &args.setting).store(dst.add(vectors[index]));
                }
                dst = dst.wrapping_offset(along.dst);
                if pivot + window < cells {
                    take!(totals, pivot + window);
                }
                prefetcher.tick(if V::LANES > 1 { 3 * U } else { 0 });
            }
            first += kernel;
        }
        fast && any_nan(&sums)
    }
}
