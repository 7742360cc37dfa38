//! Reduces small windows of stride 1 along one axis, and the taps of other axes with them.
//!
//! ```text
//! for each plane, for each strip of a vector or two, for each position:
//!     row = reduce(src[position + tap] for tap in taps)        or of shuffles of those
//!     join row into each window that is open, and store the one that it closes
//! ```
//!
//! The open windows stay in registers, so a 3x3 window takes 3 loads and 4 operations, where a stencil takes 9 and 8.

use super::groups::ShuffledDim;
use super::kernel::Tap;
use super::shuffled::{Group, permuted, shuffled_offer};
use super::slide::{Slide, SlideArgs, Slider};
use super::step::Inner;
use super::{StencilLoop, Stencils};
use crate::cpu::loops::fold::search::Search;
use crate::cpu::loops::fold::stages::{AxisLoop, Needs, Offer, Stage, Traits};
use crate::cpu::reducers::folding::{Folding, any_nan, check_nan, fast_path_first};
use crate::cpu::schedule::writer::Writer;
use crate::cpu::simd::{Compiled, Isa, Kernel, Kind, Lane, Shuffle, ShuffleKernel, Vector, Widths};
use crate::cpu::tile::cursor::Cursor;
use crate::cpu::tuning::{Choice, Linear};
use std::marker::PhantomData;

/// By the taps of other axes.
const ROLLING: Linear = Linear { each: 2.0, fixed: 0.62 };
/// By the taps along the shuffled line.
const ROLLING_SHUFFLED: Linear = Linear { each: 0.49, fixed: 1.5 };
/// The factor on its loads, beside those of a shuffled stencil that does not roll.
const ROLLING_LOAD: f32 = 1.6;
/// For each open window.
const OPEN_WINDOW: f32 = 0.8;
/// The groups of a rolling shuffled stencil alternate over about this many rows, which stay in the nearest cache.
const ROLLING_ROWS: usize = 32;
/// Rows that are a multiple of this many bytes apart share the nearest cache's sets, so that only a quarter as many do.
const ALIASING_PITCH: isize = 2048;

/// Each type takes time to compile, and a plain stencil serves the others.
const fn rolls<F: Folding>() -> bool {
    matches!(F::Lane::KIND, Kind::U8 | Kind::I16 | Kind::F32)
}

/// A stencil with 3 or 5 taps of stride 1 along one axis, whose open windows stay in registers.
pub(crate) struct RollingLoop(Widths<SlideArgs>);

impl RollingLoop {
    pub const CHOICE: Choice = Choice("Rolling");

    pub fn compile<F: Folding>(isa: Isa) -> Option<Self> {
        if const { rolls::<F>() } { Some(Self(Widths::new::<Rolling<F>>(isa))) } else { None }
    }
}

impl AxisLoop for RollingLoop {
    fn choice(&self) -> Choice {
        Self::CHOICE
    }

    fn traits(&self) -> Traits {
        Traits { own_dims: 1, slides: true, ..Traits::default() }
    }

    fn innermost(&self, search: &Search<'_>, dims: &[usize]) -> Option<Offer> {
        let (&last, outer) = dims.split_last()?;
        let kernel = search.axes[last].unit_kernel().filter(|kernel| ROLLING_KERNELS.contains(kernel))?;
        let inner = search.inner(last);
        let vectors = search.lines(last + 1) * search.pairs(inner);
        let cycles = vectors * (ROLLING.of(search.taps(outer)) + OPEN_WINDOW * kernel as f32);
        (!outer.is_empty() && inner >= search.lanes).then(|| cycles.into())
    }
}

impl StencilLoop for RollingLoop {
    fn inner(&self, _: &mut Writer<'_>, stage: &Stage, _: &Stencils, _: &dyn Fn(usize) -> i64) -> Box<dyn Inner> {
        Box::new(Slider::new(stage, &self.0))
    }
}

/// A [`RollingLoop`] whose rows are shuffled lines.
pub(crate) struct RollingShuffledLoop(Widths<SlideArgs>);

impl RollingShuffledLoop {
    pub const CHOICE: Choice = Choice("RollingShuffled");

    pub fn compile<F: Folding>(isa: Isa) -> Option<Self> {
        if const { rolls::<F>() } {
            Compiled::shuffling::<RollingShuffled<F>>(isa).map(|kernel| Self(kernel.into()))
        } else {
            None
        }
    }
}

impl AxisLoop for RollingShuffledLoop {
    fn choice(&self) -> Choice {
        Self::CHOICE
    }

    fn traits(&self) -> Traits {
        Traits { own_dims: 2, slides: true, needs: Needs::Line, ..Traits::default() }
    }

    fn innermost(&self, search: &Search<'_>, dims: &[usize]) -> Option<Offer> {
        let &[.., rolled, last] = dims else { return None };
        let columns = search.axes[last].max_cells();
        let kernel = search.axes[rolled]
            .unit_kernel()
            .filter(|&kernel| ROLLING_KERNELS.contains(&kernel) && columns <= kernel)?;
        shuffled_offer(search, dims, |_, loads| {
            ROLLING_LOAD * loads / kernel as f32 + ROLLING_SHUFFLED.of(columns as f32) + OPEN_WINDOW * kernel as f32
        })
    }
}

impl StencilLoop for RollingShuffledLoop {
    fn inner(
        &self,
        writer: &mut Writer<'_>,
        stage: &Stage,
        stencils: &Stencils,
        tap_index: &dyn Fn(usize) -> i64,
    ) -> Box<dyn Inner> {
        Box::new(Slider::new(stage, &self.0).shuffling(ShuffledDim::new(writer, stage, stencils, tap_index)))
    }
}

/// The kernels that have a loop.
const ROLLING_KERNELS: [usize; 2] = [3, 5];

/// The slide's kernel is one of [`ROLLING_KERNELS`], and `len` fills a vector.
struct Rolling<F>(PhantomData<F>);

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
struct RollingShuffled<F>(PhantomData<F>);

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
    let whole = args.slide;
    let size = size_of::<F::Lane>();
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
        let shape = group.shape;
        let identity = V::splat(F::IDENTITY);
        let constant = V::splat(Lane::with_bits(args.setting.constant));
        let mut indices = [identity; K];
        let mut real = [0; K];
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
    let Cursor { mut src, mut dst, .. } = at;
    let Slide { along, lead, cells, .. } = slide;
    // SAFETY: there is a vector already, and the caller vouches for the pointer.
    let (identity, zero, prefetcher) = unsafe { (V::splat(F::IDENTITY), V::splat(Lane::ZERO), &mut *args.prefetcher) };
    // For a window with one real position, with two, and so on.
    let mut constants = [constant; K];
    if F::Lane::IS_FLOAT && args.setting.counted {
        for index in 1..K {
            constants[index] = constants[index - 1].add(constant);
        }
    }
    let mut open = [[identity; U]; K];
    let mut sums = [zero; U];
    let first = K - 1 - lead;
    let end = first + along.len;
    let mut constant = constant;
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
