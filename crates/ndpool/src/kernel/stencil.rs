//! Reduces a short list of taps, the same for every output.
//!
//! ```text
//! for each plane, for each row, for x in 0..run.len:
//!     to[x] = reduce(from[x * step + tap] for tap in taps)        where step is 1 or 2
//! ```
//!
//! The taps may come from several axes, so a small window goes from input to output in registers. Edges are not this
//! loop's concern: they are further calls, with fewer taps.

use super::ahead::Ahead;
use super::fold::{Fold, Folding};
use super::shuffled::{LineReducer, Shuffled, ShuffledArgs};
use super::slide::Slides;
use super::{Cursor, Loop};
use crate::simd::{Compiled, Isa, Kernel, Lane, Vector, Widths};
use std::marker::PhantomData;
use std::sync::atomic::AtomicBool;

#[derive(Clone, Copy)]
pub(crate) struct Tap {
    /// In bytes from the cursor's input.
    pub offset: isize,
    /// Says which tap of the window this is, in the way that the reducer wants.
    pub tag: i64,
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
    pub ahead: *mut Ahead,
}

/// What is the same for every output of a call. Each reducer says what it makes of it.
#[derive(Clone, Copy)]
pub(crate) struct Setting {
    /// The bits of a lane.
    pub constant: i64,
    /// Whether a shuffled stencil multiplies the constant by the cells that a window has along its line.
    pub counted: bool,
    /// Whether tags are stored as bytes, and not as integers of a lane's size.
    pub bytes: bool,
    /// Set if the run should be done again in a type with more range.
    pub doubted: *const AtomicBool,
}

/// What a stencil makes of its taps.
pub(crate) trait TapReducer {
    type Lane: Lane;
    /// The bytes of a lane in memory.
    const CELL: usize = size_of::<Self::Lane>();

    /// Computes and stores `U` vectors of outputs that lie side by side along `run`.
    ///
    /// For more than one it may cut corners, and return `false` if they mattered. Each is then done again alone.
    ///
    /// # Safety
    /// As for [`Kernel::run`], with the vectors inside the run.
    unsafe fn reduce<V: Vector<Lane = Self::Lane>, const U: usize, const STEP: usize>(
        at: Cursor,
        run: &Loop,
        taps: &[Tap],
        setting: &Setting,
    ) -> bool;
}

/// Loads vector `index` of a run whose cells are `STEP` apart. With a step of 2, the lanes come out [woven], which
/// makes no difference to arithmetic lane by lane and so needs undoing only once, in [`store`].
///
/// [woven]: Vector::weave
///
/// # Safety
/// The vector lies inside the run.
#[cfg_attr(not(unoptimized), inline(always))]
pub(super) unsafe fn load<V: Vector, const STEP: usize>(run: *const u8, index: usize) -> V {
    // SAFETY: the second load ends on the vector's last cell, since it starts one lane early.
    unsafe {
        let first = run.add(index * STEP * V::BYTES);
        if STEP == 1 {
            V::load(first)
        } else {
            V::load(first).weave(V::load(first.add(V::BYTES - size_of::<V::Lane>())))
        }
    }
}

/// Like [`load`], with the lanes in order, to meet a contiguous operand.
///
/// # Safety
/// The vector lies inside the run.
#[inline(always)]
pub(super) unsafe fn load_in_order<V: Vector, const STEP: usize>(run: *const u8, index: usize) -> V {
    // SAFETY: passed on.
    let vector = unsafe { load::<V, STEP>(run, index) };
    if STEP == 1 { vector } else { vector.unweave() }
}

/// Stores what was computed from [`load`]s as vector `index` of a contiguous run.
///
/// # Safety
/// The vector lies inside the run.
#[inline(always)]
pub(super) unsafe fn store<V: Vector, const STEP: usize>(vector: V, run: *mut u8, index: usize) {
    // SAFETY: passed on.
    unsafe { if STEP == 1 { vector } else { vector.unweave() }.store(run.add(index * V::BYTES)) }
}

/// A reducer's stencils, compiled.
#[derive(Clone)]
pub(crate) struct Stencils {
    /// The bytes of a lane.
    pub size: usize,
    pub across: Widths<StencilArgs>,
    pub shuffled: Option<Compiled<ShuffledArgs>>,
    pub slides: Slides,
    /// Whether it can reduce one axis after another.
    pub separable: bool,
    /// What a tap costs, beside one of a maximum.
    pub effort: f32,
}

impl Stencils {
    pub fn folding<F: Folding>(isa: Isa) -> Self {
        Self { slides: Slides::new::<F>(isa), ..Self::new::<Fold<F>>(isa) }
    }

    pub fn new<R: TapReducer + LineReducer>(isa: Isa) -> Self {
        Self {
            shuffled: Compiled::shuffling::<Shuffled<R>>(isa),
            separable: R::SEPARABLE,
            ..Self::across::<Stencil<R>>(isa)
        }
    }

    /// For a kernel that has no shuffled form.
    pub fn across<K: Kernel<Args = StencilArgs>>(isa: Isa) -> Self {
        Self {
            size: size_of::<K::Lane>(),
            across: Widths::new::<K>(isa),
            shuffled: None,
            slides: Slides::default(),
            separable: false,
            effort: 1.0,
        }
    }
}

pub(crate) struct Stencil<R>(PhantomData<R>);

impl<R: TapReducer> Kernel for Stencil<R> {
    type Lane = R::Lane;
    type Args = StencilArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = R::Lane>>(args: &StencilArgs) {
        // SAFETY: passed on.
        unsafe {
            if V::LANES > 1 && args.run.from != size_of::<R::Lane>() as isize {
                by_taps::<R, V, 2>(args);
            } else {
                by_taps::<R, V, 1>(args);
            }
        }
    }
}

/// Few taps stay in registers. More are read from their list, once for four vectors.
#[inline(always)]
unsafe fn by_taps<R: TapReducer, V: Vector<Lane = R::Lane>, const STEP: usize>(args: &StencilArgs) {
    // SAFETY: passed on.
    unsafe {
        match *args.taps {
            [a] if STEP == 1 => walk::<R, V, 1, STEP>(args, &[a]),
            [a, b] => walk::<R, V, 1, STEP>(args, &[a, b]),
            [a, b, c] => walk::<R, V, 1, STEP>(args, &[a, b, c]),
            [a, b, c, d] => walk::<R, V, 1, STEP>(args, &[a, b, c, d]),
            ref taps if V::LANES == 1 => walk::<R, V, 1, STEP>(args, taps),
            ref taps => walk::<R, V, 4, STEP>(args, taps),
        }
    }
}

#[cfg_attr(not(unoptimized), inline(always))]
pub(super) unsafe fn walk<R: TapReducer, V: Vector<Lane = R::Lane>, const U: usize, const STEP: usize>(
    args: &StencilArgs,
    taps: &[Tap],
) {
    let StencilArgs { at, planes, rows, mut run, setting, .. } = *args;
    if V::LANES > 1 {
        // The same strides, as constants.
        run.to = R::CELL as isize;
        run.from = run.to * STEP as isize;
    }
    let last = run.len - V::LANES;
    let ticks = if V::LANES > 1 { taps.len() * STEP + 1 } else { 0 };
    // SAFETY: each call's vectors end at or before `run.len`, by its loop's condition.
    unsafe {
        let ahead = &mut *args.ahead;
        for plane in 0..planes.len {
            let mut row = at.advanced(&planes, plane);
            for _ in 0..rows.len {
                let mut x = 0;
                while x < run.len {
                    if U > 1
                        && x + U * V::LANES <= run.len
                        && R::reduce::<V, U, STEP>(row.advanced(&run, x), &run, taps, &setting)
                    {
                        ahead.tick(U * ticks);
                        x += U * V::LANES;
                        continue;
                    }
                    let end = run.len.min(x + if U > 1 { U } else { 8 } * V::LANES);
                    ahead.tick((end - x).div_ceil(V::LANES) * ticks);
                    while x < end {
                        R::reduce::<V, 1, STEP>(row.advanced(&run, x.min(last)), &run, taps, &setting);
                        x += V::LANES;
                    }
                }
                row = row.advanced(&rows, 1);
            }
        }
    }
}
