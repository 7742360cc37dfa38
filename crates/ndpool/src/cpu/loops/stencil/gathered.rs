//! A [stencil](super::stencil) for small windows of any stride along a contiguous line.
//!
//! ```text
//! for each plane, for each row, for x in 0..run.len:
//!     dst[x] = reduce(src[x * stride..][0..taps])
//! ```
//!
//! A block of cells is loaded from each of a vector's windows, and [transposed](super::transpose) into a vector for each tap.

use super::fold_taps::FoldTaps;
use super::kernel::{StencilArgs, Tap, TapReducer};
use super::plain::{LINE_START, STENCIL};
use super::step::{Call, Inner};
use super::{StencilLoop, Stencils};
use crate::cpu::loops::fold::search::Search;
use crate::cpu::loops::fold::stages::{AxisLoop, Needs, Offer, Stage, Traits};
use crate::cpu::reducers::folding::Folding;
use crate::cpu::schedule::writer::Writer;
use crate::cpu::simd::{Isa, Kernel, Lane, Vector, Widths};
use crate::cpu::tile::cursor::{Cursor, Loop};
use crate::cpu::tile::transpose::patch;
use crate::cpu::tuning::{Choice, Linear};
use crate::geometry::Sliding;
use std::marker::PhantomData;
use std::mem::MaybeUninit;

/// By the vectors of cells that are transposed.
const GATHERED: Linear = Linear { each: 2.7, fixed: 3.3 };
/// What is loaded from a window at a time.
const BLOCK_BYTES: usize = 16;

/// Small windows of a stride from 3 on along the innermost axis, transposed in registers.
pub(crate) struct GatheredLoop(Widths<StencilArgs>);

impl GatheredLoop {
    pub const CHOICE: Choice = Choice("Gathered");

    pub fn compile<F: Folding>(isa: Isa) -> Option<Self> {
        if const { F::Lane::IS_FLOAT } { Some(Self(Widths::new::<Gathered<FoldTaps<F>>>(isa))) } else { None }
    }
}

impl AxisLoop for GatheredLoop {
    fn choice(&self) -> Choice {
        Self::CHOICE
    }

    fn traits(&self) -> Traits {
        Traits { needs: Needs::Line, ..Traits::default() }
    }

    fn innermost(&self, search: &Search<'_>, dims: &[usize]) -> Option<Offer> {
        let &[dim] = dims else { return None };
        let axis = &search.axes[dim];
        let suits = |own: &&Sliding| own.stride >= 3 && own.dilation == 1 && own.kernel <= MAX_GATHERED;
        let taps = axis.sliding().filter(suits).filter(|_| dim + 1 == search.axes.len())?.kernel;
        let block = BLOCK_BYTES / search.size;
        let whole = axis.interior().len().saturating_sub((taps < block).into());
        let inside = self.0.vectors(whole) as f32 * GATHERED.of(taps.next_multiple_of(block) as f32);
        let edges = (axis.count - whole) as f32 * STENCIL.of(taps as f32);
        Some((search.lines(dim) * (inside + edges + LINE_START)).into())
    }
}

impl StencilLoop for GatheredLoop {
    fn inner(&self, _: &mut Writer<'_>, stage: &Stage, _: &Stencils, _: &dyn Fn(usize) -> i64) -> Box<dyn Inner> {
        Box::new(GatheredLine { kernels: self.0.clone(), dim: stage.dims[0] })
    }
}

struct GatheredLine {
    kernels: Widths<StencilArgs>,
    dim: usize,
}

impl Inner for GatheredLine {
    unsafe fn run(&self, call: &mut Call<'_, '_>, at: Cursor) {
        let line = call.walk.loops[self.dim];
        let by_blocks = line.len - usize::from(call.taps.len() * call.stencils.size < BLOCK_BYTES);
        for (first, len) in [(0, by_blocks), (by_blocks, line.len - by_blocks)].into_iter().filter(|&(_, len)| len > 0)
        {
            // SAFETY: the kernel fits the run. A last window that is shorter than a block is alone, and so has one lane.
            unsafe {
                call.along_line(self.kernels.fitting(len), self.dim, at, first, Loop::ONCE, Loop { len, ..line })
            };
        }
    }
}

const MAX_GATHERED: usize = 16;

/// The kernel, for up to [`MAX_GATHERED`] taps, which are contiguous. At least a block of cells is valid from each window's first,
/// and the results are contiguous.
struct Gathered<R>(PhantomData<R>);

impl<R: TapReducer> Kernel for Gathered<R> {
    type Lane = R::Lane;
    type Args = StencilArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = R::Lane>>(args: &StencilArgs) {
        // SAFETY: each arm has the number of taps.
        unsafe {
            match args.taps.len() {
                3 => walk::<R, V>(args, 3),
                4 => walk::<R, V>(args, 4),
                taps => walk::<R, V>(args, taps),
            }
        }
    }
}

/// # Safety
/// As for [`Kernel::run`], and `args` has this many taps.
#[cfg_attr(not(unoptimized), inline(always))]
unsafe fn walk<R: TapReducer, V: Vector<Lane = R::Lane>>(args: &StencilArgs, taps: usize) {
    let StencilArgs { at, planes, rows, run, setting, .. } = *args;
    let mut gathered = [Tap { offset: 0, tap_index: 0 }; MAX_GATHERED];
    for (place, tap) in gathered.iter_mut().enumerate() {
        tap.offset = (place * V::BYTES) as isize;
    }
    // SAFETY: the last vector and the last block are moved back until they fit, and the patches write each tap's vector.
    unsafe {
        let offset = (*args.taps).first().map_or(0, |tap| tap.offset);
        let size = size_of::<R::Lane>();
        for plane in 0..planes.len {
            for row in 0..rows.len {
                let at = at.advanced(&planes, plane).advanced(&rows, row);
                for vector in 0..run.len.div_ceil(V::LANES) {
                    let at = at.advanced(&run, (vector * V::LANES).min(run.len - V::LANES));
                    let mut room = [MaybeUninit::<V>::uninit(); MAX_GATHERED];
                    for block in 0..taps.div_ceil(V::BLOCK) {
                        let first = (block * V::BLOCK).min(taps.saturating_sub(V::BLOCK));
                        let src = at.src.offset(offset).add(first * size);
                        patch::<V, true>(
                            Cursor::new(src, room.as_mut_ptr().add(first).cast()),
                            run.src,
                            V::BYTES as isize,
                        );
                    }
                    R::reduce::<V, 1, 1>(Cursor { src: room.as_ptr().cast(), ..at }, &run, &gathered[..taps], &setting);
                    (*args.prefetcher).tick(2 * taps);
                }
            }
        }
    }
}
