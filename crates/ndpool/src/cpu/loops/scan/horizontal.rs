//! A batched horizontal reduction: of one contiguous window in each of many planes, as global pooling needs.
//!
//! ```text
//! for each plane:
//!     dst[plane] = reduce(src[plane][0..len])
//! ```
//!
//! Each plane comes down to one vector. Reducing those one by one would take a shuffle for each halving, so a vector's
//! worth of planes is halved together, and each shuffle serves two of them.

use super::ScanLoop;
use super::step::{Lines, Scanner};
use crate::cpu::bounds::Reach;
use crate::cpu::loops::fold::search::Search;
use crate::cpu::loops::fold::stages::{AxisLoop, Line, Needs, Traits};
use crate::cpu::reducers::folding::Combine;
use crate::cpu::reducers::total::Total;
use crate::cpu::simd::{Compiled, Isa, Kernel, Lane, Preconditions, Vector, Widths};
use crate::cpu::tile::cursor::{Cursor, Loop};
use crate::cpu::tile::prefetch::Prefetcher;
use crate::cpu::tuning::{Choice, Linear};
use crate::geometry::Span;
use std::marker::PhantomData;

/// For each window, by its vectors.
const HORIZONTAL: Linear = Linear { each: 0.6, fixed: 6.7 };
/// For each vector of a window's first chain.
const FIRST_CHAIN: f32 = 0.5;
/// For a call of the kernel, which some planes share.
const CALL: f32 = 48.0;
/// Long windows are taken four planes at a time, which a tile has only if they have at most this many cells.
const LONGEST_PLANE: usize = 8192;

/// One window in each of many planes, or many along a line.
pub(crate) struct HorizontalLoop {
    short: Widths<HorizontalArgs>,
    long: Option<Compiled<HorizontalArgs>>,
}

impl HorizontalLoop {
    pub const CHOICE: Choice = Choice("Horizontal");
    pub const OF_RECORDS: Option<Self> = None;

    pub fn compile<M: Combine>(isa: Isa) -> Option<Self> {
        if const { M::IDEMPOTENT || M::Lane::IS_FLOAT } {
            Some(Self { short: Widths::new::<Horizontal<M, false>>(isa), long: long_horizontal::<M>(isa) })
        } else {
            None
        }
    }
}

impl AxisLoop for HorizontalLoop {
    fn choice(&self) -> Choice {
        Self::CHOICE
    }

    fn traits(&self) -> Traits {
        Traits { is_scan: true, needs: Needs::DenseLine, ..Traits::default() }
    }

    fn along(&self, search: &Search<'_>, line: &Line<'_>) -> Option<f32> {
        let Line { axis, inner, lines } = *line;
        let lanes = search.lanes;
        let vectors = axis.usual_cells() * line.narrow_share(search)?;
        // The windows of one line can stand in for planes.
        let are_planes = lines < lanes && axis.interior().len() >= lanes;
        let plane = if are_planes { axis.max_cells() } else { axis.len };
        let fits = axis.max_cells() <= MAX_VECTORS * lanes || self.long.is_some() && plane <= LONGEST_PLANE;
        let fills = inner == 1 && (lines >= lanes || are_planes) && axis.usual_cells() >= lanes as f32;
        let planes = if are_planes { axis.interior().len() as f32 } else { search.lines_in_tile(line) };
        let each = HORIZONTAL.of(vectors) + FIRST_CHAIN * vectors.min(MAX_VECTORS as f32) + CALL / planes;
        (fits && fills).then_some(axis.count as f32 * each)
    }
}

impl ScanLoop for HorizontalLoop {
    unsafe fn run(&self, scanner: &mut Scanner<'_>, lines: Lines) {
        // Each window is reduced in all planes at once, or else all the whole windows of each plane at once.
        let Lines { planes, along, .. } = lines;
        let kernels = &self.short;
        let reduce = |line: Cursor, window: usize, planes: Loop| {
            let Span { first, cells: len } = scanner.axis.span(window);
            let src = line.advanced(&along, first.saturating_sub(scanner.origin)).src;
            let at = Cursor::new(src, line.advanced(&along, window - scanner.windows.start).dst);
            let kernel = kernels.fitting(len.min(planes.len));
            let kernel = if len > MAX_VECTORS * kernel.lanes { self.long.as_ref() } else { Some(kernel) };
            let kernel = kernel.filter(|kernel| kernel.lanes <= len);
            // SAFETY: the window's cells are contiguous, as are those of each that `planes` leads to. The kernel fits
            // them, and the planes if it needs to.
            unsafe { scanner.whole(kernel, &scanner.step.later, Lines { at, planes, ..lines }, len) }
        };
        let interior = scanner.axis.interior();
        let mut whole = interior.start.max(scanner.windows.start)..interior.end.min(scanner.windows.end);
        match scanner.axis.sliding().filter(|_| planes.len < kernels.lanes().min(whole.len())) {
            Some(sliding) => {
                let windows = Loop::new(whole.len(), sliding.stride as isize * along.src, along.dst);
                (0..planes.len).for_each(|plane| reduce(lines.at.advanced(&planes, plane), whole.start, windows));
            }
            None => whole = 0..0,
        }
        scanner
            .windows
            .clone()
            .filter(|window| !whole.contains(window))
            .for_each(|window| reduce(lines.at, window, planes));
    }
}

/// The kernel for windows of any length, if the monoid has one.
pub(crate) fn long_horizontal<M: Combine>(isa: Isa) -> Option<Compiled<HorizontalArgs>> {
    if const { (M::IDEMPOTENT || M::Lane::IS_FLOAT) && matches!(size_of::<M::Lane>(), 4 | 8) } {
        Some(Compiled::widest::<Horizontal<M, true>>(isa))
    } else {
        None
    }
}

/// Valid if each plane has `len` contiguous cells of `size` bytes, which fill a vector, and a result.
pub(crate) struct HorizontalArgs {
    pub at: Cursor,
    pub planes: Loop,
    pub len: usize,
    pub size: usize,
    pub prefetcher: *mut Prefetcher,
}

impl Preconditions for HorizontalArgs {
    fn check(&self, lanes: usize) {
        let Self { at, planes, len, size, .. } = *self;
        assert!(len >= lanes, "{len} cells do not fill {lanes} lanes");
        Reach::of(at.src).along(planes.len, planes.src).along(len, size as isize).assert_granted("a horizontal window");
        Reach::of(at.dst).along(planes.len, planes.dst).assert_granted("a horizontal result");
    }
}

/// The most vectors in a short window. It also bounds a float sum's error, since they are added in one chain.
pub(crate) const MAX_VECTORS: usize = 32;
/// A long window settles after this many, which leaves room under that bound for the roundings of settling.
const CHAIN: usize = MAX_VECTORS - 4;

/// The planes must fill a vector, and the monoid must
/// be one of floats, or be [idempotent](Combine::IDEMPOTENT).
///
/// The `LONG` form takes windows of any length and any number of planes, but only lanes of four bytes or more.
struct Horizontal<M, const LONG: bool>(PhantomData<M>);

impl<M: Combine, const LONG: bool> Kernel for Horizontal<M, LONG> {
    type Lane = M::Lane;
    type Args = HorizontalArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = M::Lane>>(args: &HorizontalArgs) {
        let HorizontalArgs { at, planes, len, .. } = *args;
        let size = size_of::<M::Lane>();
        let blocks = V::LANES / V::BLOCK;
        let whole = len / V::LANES;
        // SAFETY: each group is moved back until it fits in the planes, or else repeats the last one. The last vector
        // of each plane is moved back too.
        unsafe {
            let identity = V::splat(M::IDENTITY);
            let prefetcher = &mut *args.prefetcher;
            // Above the identity in the lanes of the last vector that no other has had.
            let mut fresh = [M::IDENTITY; 64];
            fresh[V::LANES - len % V::LANES..V::LANES].fill(M::Lane::HIGHEST);
            let fresh = V::load(fresh.as_ptr().cast());
            for first in (0..planes.len).step_by(V::LANES) {
                let count = if LONG { V::LANES.min(planes.len - first) } else { V::LANES };
                let group = at.advanced(&planes, first.min(planes.len - count));
                let mut partial = [identity; 4];
                for (block, partial) in partial[..count.div_ceil(V::BLOCK)].iter_mut().enumerate() {
                    let mut rows = [identity; 16];
                    let first = group.advanced(&planes, block * V::BLOCK);
                    let left = count - block * V::BLOCK;
                    let line = |row: usize| first.advanced(&planes, if LONG { row.min(left - 1) } else { row }).src;
                    for row in 0..V::BLOCK {
                        let last = V::load(line(row).add((len - V::LANES) * size));
                        rows[row] = if M::IDEMPOTENT { last } else { last.select(fresh.exceeds(identity), identity) };
                    }
                    let mut total = Total::<M, V, 4>::new();
                    let mut chain = 0..0;
                    loop {
                        chain = chain.end..if LONG { whole.min(chain.end + CHAIN) } else { whole };
                        for index in chain.clone() {
                            for row in 0..V::BLOCK {
                                rows[row] = M::combine(rows[row], V::load(line(row).add(index * V::BYTES)));
                            }
                        }
                        prefetcher.tick(V::BLOCK * (chain.len() + 1));
                        if chain.end == whole {
                            break;
                        }
                        for row in 0..V::BLOCK {
                            total.add(row, std::mem::replace(&mut rows[row], identity));
                        }
                        total.settle();
                    }
                    if LONG {
                        for row in 0..V::BLOCK {
                            rows[row] = M::combine(total.value(row), rows[row]);
                        }
                    }
                    for round in (0..V::BLOCK.ilog2()).rev() {
                        for row in 0..1 << round {
                            let [low, high] = rows[row].zip(rows[row + (1 << round)]);
                            rows[row] = M::combine(low, high);
                        }
                    }
                    *partial = rows[0];
                }
                // Every block of a partial vector has a part of the same few planes.
                let mut results = V::load_blocks(partial.as_ptr().cast(), V::BYTES as isize);
                for block in 1..blocks {
                    results = M::combine(
                        results,
                        V::load_blocks(partial.as_ptr().cast::<u8>().add(16 * block), V::BYTES as isize),
                    );
                }
                if planes.dst == size as isize && count == V::LANES {
                    results.store(group.dst);
                } else {
                    let lanes = (&raw const results).cast::<M::Lane>();
                    (0..count)
                        .for_each(|lane| group.advanced(&planes, lane).dst.cast::<M::Lane>().write(*lanes.add(lane)));
                }
            }
        }
    }
}
