//! Reduces a short list of taps, the same for every output.
//!
//! ```text
//! for each plane, for each row, for x in 0..run.len:
//!     dst[x] = reduce(src[x * stride + tap] for tap in taps)        where stride is 1 or 2
//! ```
//!
//! The taps may come from several axes, so a small window goes from input to output in registers. Edges are not this
//! loop's concern: they are further calls, with fewer taps.

use crate::cpu::bounds::Reach;
use crate::cpu::reducers::folding::Setting;
use crate::cpu::simd::{Kernel, Lane, Preconditions, Vector};
use crate::cpu::tile::cursor::{Cursor, Loop};
use crate::cpu::tile::prefetch::Prefetcher;
use crate::cpu::tuning::{BAND_ROWS, FOLLOWED_ROWS, WIDE_ROW_VECTORS};
use std::marker::PhantomData;

#[derive(Clone, Copy)]
pub(crate) struct Tap {
    /// In bytes from the cursor's input.
    pub offset: isize,
    /// Which tap of the window this is, counted as the reducer wants: by its part of an index, or its weight's offset.
    pub tap_index: i64,
}

/// Valid if every cell that the loop above names is, and the run fills a vector.
pub(crate) struct StencilArgs {
    pub at: Cursor,
    pub planes: Loop,
    pub rows: Loop,
    /// Unless vectors have one lane, its results are contiguous and its inputs are one or two lanes apart.
    pub run: Loop,
    pub taps: *const [Tap],
    pub setting: Setting,
    pub prefetcher: *mut Prefetcher,
}

impl Preconditions for StencilArgs {
    fn check(&self, lanes: usize) {
        assert!(self.run.len >= lanes, "{} cells do not fill {lanes} lanes", self.run.len);
        let Self { at, planes, rows, run, .. } = *self;
        let loops = [planes, rows, run];
        let cells = loops.iter().fold(Reach::of(at.src), |reach, level| reach.along(level.len, level.src));
        // SAFETY: the list outlives the call.
        unsafe { &*self.taps }.iter().for_each(|tap| cells.moved(tap.offset).assert_granted("a stencil's tap"));
        let results = loops.iter().fold(Reach::of(at.dst), |reach, level| reach.along(level.len, level.dst));
        results.assert_granted("a stencil's result");
    }
}

/// What a stencil makes of its taps.
pub(crate) trait TapReducer {
    type Lane: Lane;
    /// The bytes of a lane in memory.
    const CELL: usize = size_of::<Self::Lane>();
    /// Whether a constant of 1 makes it go on from the results that earlier taps have left, if its run is contiguous.
    const RESUMES: bool = false;

    /// Computes and stores `U` vectors of outputs that lie side by side along `run`.
    ///
    /// For more than one it may take the fast path, and return `false` if that may be wrong. Each is then redone alone.
    ///
    /// # Safety
    /// As for [`Kernel::run`], with the vectors inside the run.
    unsafe fn reduce<V: Vector<Lane = Self::Lane>, const U: usize, const STRIDE: usize>(
        at: Cursor,
        run: &Loop,
        taps: &[Tap],
        setting: &Setting,
    ) -> bool;
}

/// Loads vector `index` of a run whose cells are `STRIDE` apart. With a stride of 2, the lanes come out [interleaved], which
/// makes no difference to arithmetic lane by lane and so needs undoing only once, in [`store`].
///
/// [interleaved]: Vector::interleave
///
/// # Safety
/// The vector lies inside the run.
#[cfg_attr(not(unoptimized), inline(always))]
pub(crate) unsafe fn load<V: Vector, const STRIDE: usize>(run: *const u8, index: usize) -> V {
    // SAFETY: the second load ends on the vector's last cell, since it starts one lane early.
    unsafe {
        let first = run.add(index * STRIDE * V::BYTES);
        if STRIDE == 1 {
            V::load(first)
        } else {
            V::load(first).interleave(V::load(first.add(V::BYTES - size_of::<V::Lane>())))
        }
    }
}

/// Like [`load`], with the lanes in order, to meet a contiguous operand.
///
/// # Safety
/// The vector lies inside the run.
#[inline(always)]
pub(crate) unsafe fn load_in_order<V: Vector, const STRIDE: usize>(run: *const u8, index: usize) -> V {
    // SAFETY: the vector lies inside the run.
    let vector = unsafe { load::<V, STRIDE>(run, index) };
    if STRIDE == 1 { vector } else { vector.deinterleave() }
}

/// Stores what was computed from [`load`]s as vector `index` of a contiguous run.
///
/// # Safety
/// The vector lies inside the run.
#[inline(always)]
pub(crate) unsafe fn store<V: Vector, const STRIDE: usize>(vector: V, run: *mut u8, index: usize) {
    // SAFETY: the vector lies inside the run.
    unsafe { if STRIDE == 1 { vector } else { vector.deinterleave() }.store(run.add(index * V::BYTES)) }
}

pub(crate) struct Stencil<R>(PhantomData<R>);

impl<R: TapReducer> Kernel for Stencil<R> {
    type Lane = R::Lane;
    type Args = StencilArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = R::Lane>>(args: &StencilArgs) {
        // SAFETY: `STRIDE` is the run's, and one lane takes any stride.
        unsafe {
            if V::LANES > 1 && args.run.src != size_of::<R::Lane>() as isize {
                by_taps::<R, V, 2>(args);
            } else {
                by_taps::<R, V, 1>(args);
            }
        }
    }
}

/// Few taps stay in registers. More are read from their list, once for four vectors.
///
/// # Safety
/// As for [`Kernel::run`], and the run's cells are `STRIDE` apart unless `V` has one lane.
#[inline(always)]
unsafe fn by_taps<R: TapReducer, V: Vector<Lane = R::Lane>, const STRIDE: usize>(args: &StencilArgs) {
    // SAFETY: every arm walks the run of `args` at its stride, and reads only its taps.
    unsafe {
        match *args.taps {
            [a] if STRIDE == 1 => walk::<R, V, 1, STRIDE>(args, &[a]),
            [a, b] => walk::<R, V, 1, STRIDE>(args, &[a, b]),
            [a, b, c] => walk::<R, V, 1, STRIDE>(args, &[a, b, c]),
            [a, b, c, d] => walk::<R, V, 1, STRIDE>(args, &[a, b, c, d]),
            ref taps if const { !V::UNROLLS } => walk::<R, V, 1, STRIDE>(args, taps),
            ref taps => {
                // Hardware follows only so many distant rows, so those are read a band at a time.
                let is_wide = R::RESUMES && STRIDE == 1 && args.run.len >= WIDE_ROW_VECTORS * V::LANES;
                let band = if is_wide && taps.len() > FOLLOWED_ROWS { BAND_ROWS } else { usize::MAX };
                let mut args = StencilArgs { ..*args };
                let mut left = taps;
                loop {
                    let (taps, rest) = left.split_at(band.min(left.len()));
                    walk::<R, V, 4, STRIDE>(&args, taps);
                    if !R::RESUMES || rest.is_empty() {
                        break;
                    }
                    (args.setting.constant, left) = (1, rest);
                }
            }
        }
    }
}

/// # Safety
/// As for [`by_taps`], and `taps` are among those of `args`.
#[cfg_attr(not(unoptimized), inline(always))]
pub(crate) unsafe fn walk<R: TapReducer, V: Vector<Lane = R::Lane>, const U: usize, const STRIDE: usize>(
    args: &StencilArgs,
    taps: &[Tap],
) {
    let StencilArgs { at, planes, rows, mut run, setting, .. } = *args;
    if V::LANES > 1 {
        // The same strides, as constants.
        run.dst = R::CELL as isize;
        run.src = run.dst * STRIDE as isize;
    }
    let last = run.len - V::LANES;
    let ticks = if V::LANES > 1 { taps.len() * STRIDE + 1 } else { 0 };
    // SAFETY: each call's vectors end at or before `run.len`, by its loop's condition.
    unsafe {
        let prefetcher = &mut *args.prefetcher;
        for plane in 0..planes.len {
            let mut row = at.advanced(&planes, plane);
            for _ in 0..rows.len {
                let mut x = 0;
                while x < run.len {
                    if U > 1
                        && x + U * V::LANES <= run.len
                        && R::reduce::<V, U, STRIDE>(row.advanced(&run, x), &run, taps, &setting)
                    {
                        prefetcher.tick(U * ticks);
                        x += U * V::LANES;
                        continue;
                    }
                    let end = run.len.min(x + if U > 1 { U } else { 8 } * V::LANES);
                    prefetcher.tick((end - x).div_ceil(V::LANES) * ticks);
                    while x < end {
                        R::reduce::<V, 1, STRIDE>(row.advanced(&run, x.min(last)), &run, taps, &setting);
                        x += V::LANES;
                    }
                }
                row = row.advanced(&rows, 1);
            }
        }
    }
}
