//! A [stencil](super::stencil) for pixels whose channels do not fill a vector, as those of an RGB image.
//!
//! ```text
//! for each plane, for each pixel of a line:
//!     dst[pixel][0..LANES] = reduce(src[pixel * stride + tap][0..LANES] for tap in taps)
//! ```
//!
//! The spare lanes spill into the next pixels, which overwrite them.

use super::fold_taps::FoldTaps;
use super::kernel::{StencilArgs, Tap, TapReducer};
use super::plain::MAX_TAPS;
use super::step::{Call, Inner};
use super::{StencilLoop, Stencils};
use crate::cpu::loops::fold::search::Search;
use crate::cpu::loops::fold::stages::{AxisLoop, Needs, Offer, Stage, Traits};
use crate::cpu::reducers::folding::Folding;
use crate::cpu::schedule::writer::Writer;
use crate::cpu::simd::{Compiled, Isa, Kernel, Vector};
use crate::cpu::tile::cursor::{Cursor, Loop};
use crate::cpu::tuning::{Choice, Linear};
use std::marker::PhantomData;

/// For each pixel, by taps.
const PIXEL: Linear = Linear { each: 0.92, fixed: 0.5 };

/// Small strided windows of a few channels, with a vector for each pixel.
pub(crate) struct PixelsLoop(Compiled<StencilArgs>);

impl PixelsLoop {
    pub const CHOICE: Choice = Choice("Pixels");

    pub fn compile<F: Folding>(isa: Isa) -> Option<Self> {
        if const { size_of::<F::Lane>() <= 4 } {
            Compiled::narrowest::<Pixels<FoldTaps<F>>>(isa).map(Self)
        } else {
            None
        }
    }
}

impl AxisLoop for PixelsLoop {
    fn choice(&self) -> Choice {
        Self::CHOICE
    }

    fn traits(&self) -> Traits {
        Traits { needs: Needs::Line, ..Traits::default() }
    }

    fn innermost(&self, search: &Search<'_>, dims: &[usize]) -> Option<Offer> {
        let &[dim] = dims else { return None };
        let axis = &search.axes[dim];
        let channels = Some(search.inner(dim)).filter(|channels| (2..self.0.lanes).contains(channels))?;
        let taps = axis.sliding().filter(|sliding| sliding.kernel <= MAX_TAPS)?.kernel;
        let edges = (axis.count - axis.interior().len() + self.0.lanes / channels) * channels;
        Some((search.lines(dim) * (axis.count + edges) as f32 * (PIXEL.of(taps as f32) + search.finishing)).into())
    }
}

impl StencilLoop for PixelsLoop {
    fn inner(&self, _: &mut Writer<'_>, stage: &Stage, _: &Stencils, _: &dyn Fn(usize) -> i64) -> Box<dyn Inner> {
        Box::new(PixelLine { kernel: self.0.clone(), dim: stage.dims[0] })
    }
}

struct PixelLine {
    kernel: Compiled<StencilArgs>,
    dim: usize,
}

impl Inner for PixelLine {
    unsafe fn run(&self, call: &mut Call<'_, '_>, at: Cursor) {
        let Self { ref kernel, dim } = *self;
        let line = call.walk.loops[dim];
        let channels = call.walk.loops[dim + 1..].iter().map(|level| level.len).product();
        let run = |len| Loop::new(len, call.stencils.size as isize, call.stencils.size as isize);
        let spilling = (line.len + 1).saturating_sub(kernel.lanes.div_ceil(channels));
        let rest = Loop { len: line.len - spilling, ..line };
        // SAFETY: the last few pixels, which have none after them to spill into, get vectors that fit their channels.
        unsafe {
            call.along_line(kernel, dim, at, 0, Loop { len: spilling, ..line }, run(kernel.lanes));
            call.along_line(call.stencils.across.fitting(channels), dim, at, spilling, rest, run(channels));
        }
    }
}

/// Its rows are the pixels, in order, and its run is one vector.
struct Pixels<R>(PhantomData<R>);

impl<R: TapReducer> Kernel for Pixels<R> {
    type Lane = R::Lane;
    type Args = StencilArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = R::Lane>>(args: &StencilArgs) {
        // SAFETY: every arm has the same taps.
        unsafe {
            match *args.taps {
                [a, b] => walk::<R, V>(args, &[a, b]),
                [a, b, c] => walk::<R, V>(args, &[a, b, c]),
                ref taps => walk::<R, V>(args, taps),
            }
        }
    }
}

/// How many pixels share one turn of the loop.
const TOGETHER: usize = 4;

/// # Safety
/// As for [`Kernel::run`], and `taps` are those of `args`.
#[cfg_attr(not(unoptimized), inline(always))]
unsafe fn walk<R: TapReducer, V: Vector<Lane = R::Lane>>(args: &StencilArgs, taps: &[Tap]) {
    let StencilArgs { at, planes, rows, run, setting, .. } = *args;
    for plane in 0..planes.len {
        let mut at = at.advanced(&planes, plane);
        // SAFETY: the caller vouches for a vector at each pixel.
        unsafe {
            for _ in 0..rows.len / TOGETHER {
                for _ in 0..TOGETHER {
                    R::reduce::<V, 1, 1>(at, &run, taps, &setting);
                    at = at.advanced(&rows, 1);
                }
                (*args.prefetcher).tick(2 * TOGETHER);
            }
            for _ in 0..rows.len % TOGETHER {
                R::reduce::<V, 1, 1>(at, &run, taps, &setting);
                at = at.advanced(&rows, 1);
            }
        }
    }
}
