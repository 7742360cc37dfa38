//! Reduces small windows of stride 1 along one axis, and the taps of other axes with them.
//!
//! ```text
//! for each plane, for each strip of a vector or two, for each position:
//!     row = reduce(src[position + tap] for tap in taps)        or of shuffles of those
//!     join row dst each window that is open, and store the one that it closes
//! ```
//!
//! The open windows stay in registers, so a 3x3 window takes 3 loads and 4 operations, where a stencil takes 9 and 8.

use super::folding::{Folding, any_nan, check_nan, fast_path_first};
use super::shuffled::{Group, permuted};
use super::slide::{Slide, SlideArgs};
use super::stencil::Tap;
use crate::cpu::kernel::cursor::Cursor;
use crate::cpu::simd::{Kernel, Lane, Shuffle, ShuffleKernel, Vector};
use crate::cpu::tuning::{ALIASING_PITCH, ROLLING_ROWS};
use std::marker::PhantomData;

/// The kernels that have a loop.
pub(crate) const ROLLING_KERNELS: [usize; 2] = [3, 5];

/// The slide's kernel is one of [`ROLLING_KERNELS`], and `len` fills a vector.
pub(crate) struct Rolling<F>(PhantomData<F>);

impl<F: Folding> Kernel for Rolling<F> {
    type Lane = F::Lane;
    type Args = SlideArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = F::Lane>>(args: &SlideArgs) {
        // SAFETY: each arm's `K` is the slide's kernel, and its taps are those of `args`.
        unsafe {
            match (args.slide.kernel, &*args.taps) {
                (3, &[a, b, c]) if V::LANES > 1 => across::<F, V, 3>(args, &[a, b, c]),
                (3, taps) => across::<F, V, 3>(args, taps),
                (_, taps) => across::<F, V, 5>(args, taps),
            }
        }
    }
}

/// # Safety
/// As for [`Kernel::run`]. `K` is the slide's kernel, and `taps` are those of `args`.
#[cfg_attr(not(unoptimized), inline(always))]
unsafe fn across<F: Folding, V: Vector<Lane = F::Lane>, const K: usize>(args: &SlideArgs, taps: &[Tap]) {
    let last = (args.len - V::LANES) * size_of::<F::Lane>();
    // SAFETY: both vectors of a strip are moved back until they fit in `len`.
    unsafe {
        let constant = V::splat(Lane::with_bits(args.setting.constant));
        for plane in 0..args.planes.len {
            let at = args.at.advanced(&args.planes, plane);
            for x in (0..last + V::BYTES).step_by(2 * V::BYTES) {
                let strip = [x.min(last), (x + V::BYTES).min(last)];
                fast_path_first!(F, fast => roll::<F, V, K, 2>(
                    args,
                    (at, args.slide),
                    constant,
                    fast,
                    #[inline(always)]
                    |src, sums| {
                        fold::<F, V, 2>(taps, constant, fast, sums, #[inline(always)] |tap| {
                            [V::load(src.offset(tap).add(strip[0])), V::load(src.offset(tap).add(strip[1]))]
                        })
                    },
                    #[inline(always)]
                    |result, dst, index| result.store(dst.add(strip[index])),
                ));
            }
        }
    }
}

/// The slide's kernel is one of [`ROLLING_KERNELS`], and no group has more columns than that.
pub(crate) struct RollingShuffled<F>(PhantomData<F>);

impl<F: Folding> ShuffleKernel for RollingShuffled<F> {
    type Lane = F::Lane;
    type Args = SlideArgs;

    #[inline(always)]
    unsafe fn run<V: Shuffle<Lane = F::Lane>>(args: &SlideArgs) {
        // SAFETY: each arm's `K` is the slide's kernel, and its taps are those of `args`.
        unsafe {
            match (args.slide.kernel, &*args.taps) {
                (3, &[tap]) => along::<F, V, 3>(args, &[tap]),
                (5, &[tap]) => along::<F, V, 5>(args, &[tap]),
                (3, taps) => along::<F, V, 3>(args, taps),
                (_, taps) => along::<F, V, 5>(args, taps),
            }
        }
    }
}

/// # Safety
/// As for [`across`].
#[inline(always)]
unsafe fn along<F: Folding, V: Shuffle<Lane = F::Lane>, const K: usize>(args: &SlideArgs, taps: &[Tap]) {
    let (whole, size) = (args.slide, size_of::<F::Lane>());
    let most = if whole.along.src % ALIASING_PITCH == 0 { ROLLING_ROWS / 4 } else { ROLLING_ROWS };
    let rows = whole.along.len.div_ceil(whole.along.len.div_ceil(most));
    // SAFETY: the parts make up the slide, and the groups lie in the line.
    unsafe {
        for plane in 0..args.planes.len {
            let mut first = 0;
            while first < whole.along.len {
                let (at, slide) = whole.part(args.at.advanced(&args.planes, plane), first, rows);
                for group in &*args.groups {
                    for repeat in 0..group.repeats {
                        let src = at.src.wrapping_add((group.src + repeat * group.src_step) * size);
                        let at = Cursor::new(src, at.dst.add((group.dst + repeat * group.dst_step) * size));
                        if group.shape.loads[1] == 0 {
                            roll_group::<F, V, K, 1>(args, (at, slide), group, taps)
                        } else {
                            roll_group::<F, V, K, 2>(args, (at, slide), group, taps)
                        }
                    }
                }
                first += rows;
            }
        }
    }
}

/// # Safety
/// As for [`along`], and the group loads `N` vectors.
#[cfg_attr(not(unoptimized), inline(always))]
unsafe fn roll_group<F: Folding, V: Shuffle<Lane = F::Lane>, const K: usize, const N: usize>(
    args: &SlideArgs,
    slide: (Cursor, Slide),
    group: &Group,
    taps: &[Tap],
) {
    // SAFETY: the caller vouches for the group at each position and tap.
    unsafe {
        let (shape, identity) = (group.shape, V::splat(F::IDENTITY));
        let constant = V::splat(Lane::with_bits(args.setting.constant));
        let (mut indices, mut real) = ([identity; K], [0; K]);
        for column in 0..K {
            if let Some(table) = group.columns.get(column).or(group.columns.last()) {
                indices[column] = table.indices.load();
                real[column] = if column < group.columns.len() { table.real } else { 0 };
            }
        }
        let counted = F::Lane::IS_FLOAT && args.setting.counted;
        fast_path_first!(F, fast => roll::<F, V, K, 1>(
            args,
            slide,
            if counted { constant.mul(shape.counts.load()) } else { constant },
            fast,
            #[inline(always)]
            |src, [sum]| {
                let mut sums = [*sum; N];
                let line = fold::<F, V, N>(taps, constant, fast, &mut sums, #[inline(always)] |tap| {
                    shape.load(src.wrapping_offset(tap))
                });
                *sum = sums[0];
                if N > 1 {
                    check_nan(sum, sums[N - 1]);
                }
                let mut total = permuted(line, indices[0]);
                if !F::IDEMPOTENT {
                    total = total.only(real[0], identity);
                }
                for column in 1..K {
                    let next = F::combine(total, permuted(line, indices[column]), fast);
                    total = if F::IDEMPOTENT { next } else { next.only(real[column], total) };
                }
                [total]
            },
            #[inline(always)]
            |result, dst, _| result.store_some(dst, shape.results),
        ));
    }
}

/// Combines what `load` finds at the offset of each tap, and adds it to the NaN checks in `sums`.
///
/// # Safety
/// The processor has `V`.
#[inline(always)]
unsafe fn fold<F: Folding, V: Vector<Lane = F::Lane>, const U: usize>(
    taps: &[Tap],
    constant: V,
    fast: bool,
    sums: &mut [V; U],
    load: impl Fn(isize) -> [V; U],
) -> [V; U] {
    // SAFETY: there is a vector already.
    let mut totals = [unsafe { V::splat(F::IDENTITY) }; U];
    let [first, rest @ ..] = taps else { return totals };
    // Summed apart, so that a row waits for one addition of the row before.
    let mut own = load(first.offset);
    for index in 0..U {
        totals[index] = F::enter(own[index], constant, fast);
    }
    for tap in rest {
        let cells = load(tap.offset);
        for index in 0..U {
            check_nan(&mut own[index], cells[index]);
            totals[index] = F::combine(totals[index], F::enter(cells[index], constant, fast), fast);
        }
    }
    for index in 0..U {
        check_nan(&mut sums[index], own[index]);
    }
    totals
}

/// Walks along a slide with `U` vectors. Returns whether the fast path may have lost a NaN.
///
/// # Safety
/// The processor has `V`. `read` and `write` are valid at each cell and each result of the slide.
#[cfg_attr(not(unoptimized), inline(always))]
unsafe fn roll<F: Folding, V: Vector<Lane = F::Lane>, const K: usize, const U: usize>(
    args: &SlideArgs,
    (at, slide): (Cursor, Slide),
    constant: V,
    fast: bool,
    read: impl Fn(*const u8, &mut [V; U]) -> [V; U],
    write: impl Fn(V, *mut u8, usize),
) -> bool {
    let (Cursor { mut src, mut dst, .. }, Slide { along, lead, cells, .. }) = (at, slide);
    // SAFETY: there is a vector already, and the caller vouches for the pointer.
    let (identity, zero, prefetcher) = unsafe { (V::splat(F::IDENTITY), V::splat(Lane::ZERO), &mut *args.prefetcher) };
    // For a window with one real position, with two, and so on.
    let mut constants = [constant; K];
    if F::Lane::IS_FLOAT && args.setting.counted {
        for index in 1..K {
            constants[index] = constants[index - 1].add(constant);
        }
    }
    let (mut open, mut sums, first) = ([[identity; U]; K], [zero; U], K - 1 - lead);
    let (end, mut constant) = (first + along.len, constant);
    // `real` is one less than the real positions of the window that closes, if that has changed.
    macro_rules! step {
        ($position:ident, $row:expr, $real:expr) => {
            let row = $row;
            for index in 0..U {
                for age in (1..K).rev() {
                    open[age][index] = F::combine(open[age - 1][index], row[index], fast);
                }
            }
            open[0] = row;
            if $position >= first {
                if let Some(real) = $real {
                    constant = constants[real];
                }
                for index in 0..U {
                    write(F::finish(open[K - 1][index], constant, fast, &args.setting), dst, index);
                }
                dst = dst.wrapping_offset(along.dst);
            }
        };
    }
    for position in 0..cells.min(end) {
        step!(position, read(src, &mut sums), (position < K).then_some(position));
        src = src.wrapping_offset(along.src);
        if U > 1 && V::LANES > 1 {
            prefetcher.tick(4 * U);
        }
    }
    for position in cells..end {
        step!(position, [identity; U], Some((position.min(K - 1) + cells - 1 - position).min(K - 1)));
    }
    // A shuffled row is too little work for a tick of its own.
    if U == 1 {
        prefetcher.tick(4 * end);
    }
    fast && any_nan(&sums)
}
