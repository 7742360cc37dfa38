//! Finds the extremes of fractional windows, from their cells or from the results of all the windows of stride 1.
//!
//! ```text
//! for each window of rows, for each window of cells:
//!     dst[row.dst + cell.dst] = reduce(src[row.src + cell.src] for its rows and cells)    in the planes that both name
//! ```
//!
//! Each plane has windows of its own, but the same window of any two starts within a cell or so. Where planes lie side
//! by side, a few masked loads therefore serve a vector of them.

use crate::cpu::bounds::Reach;
use crate::cpu::loops::stencil::shuffled::first_lanes;
use crate::cpu::reducers::folding::Combine;
use crate::cpu::simd::{Compiled, Isa, Kernel, Lane, Permute, PermuteKernel, Preconditions, Vector, prefetch};
use crate::cpu::tile::cursor::Cursor;
use crate::cpu::tile::prefetch::Prefetcher;
use crate::cpu::tuning::PREFETCH_DISTANCE;
use arrayvec::ArrayVec;
use std::marker::PhantomData;

/// A cell of a window along one axis: where it is and where the result goes, in bytes, and a bit for each plane in
/// which the window has it.
#[derive(Clone, Copy)]
pub(crate) struct FractionalTap {
    pub src: isize,
    pub dst: isize,
    pub planes: u64,
    /// Whether it is the window's last.
    pub closes: bool,
}

impl FractionalTap {
    pub const NONE: Self = Self { src: 0, dst: 0, planes: 0, closes: true };

    pub fn then(&self, other: &Self) -> Self {
        let planes = self.planes & other.planes;
        let closes = self.closes && other.closes;
        Self { src: self.src + other.src, dst: self.dst + other.dst, planes, closes }
    }
}

#[inline(always)]
pub(crate) fn split_windows(listed_taps: &[FractionalTap]) -> impl Iterator<Item = &[FractionalTap]> {
    listed_taps.split_inclusive(|tap_at| tap_at.closes)
}

/// Valid if every cell that the loop above names is, in the planes of its row.
pub(crate) struct FractionalArgs {
    pub at: Cursor,
    pub rows: *const [FractionalTap],
    pub cells: *const [FractionalTap],
    pub prefetcher: *mut Prefetcher,
}

impl Preconditions for FractionalArgs {
    fn check(&self, _: usize) {
        // SAFETY: the lists outlive the call.
        let [rows, cells] = [self.rows, self.cells].map(|taps| unsafe { &*taps });
        let check = |start: *const u8, offset: fn(&FractionalTap) -> isize, what| {
            for end in [isize::min, isize::max] {
                let [row, cell] = [rows, cells].map(|taps| taps.iter().map(offset).reduce(end));
                row.zip(cell)
                    .into_iter()
                    .for_each(|(row, cell)| Reach::of(start).moved(row + cell).assert_granted(what));
            }
        };
        check(self.at.src, |tap| tap.src, "a fractional window");
        check(self.at.dst, |tap| tap.dst, "a fractional result");
    }
}

/// The loops of a maximum or a minimum.
#[derive(Clone)]
pub(crate) struct FractionalKernels {
    /// For one plane.
    pub scalar: Compiled<FractionalArgs>,
    /// For one plane whose last pooled axis is contiguous on both sides, with windows that fit in two vectors.
    pub along: Option<Compiled<FractionalArgs>>,
    /// For as many contiguous planes as it has lanes.
    pub across: Option<Compiled<FractionalArgs>>,
}

impl FractionalKernels {
    pub fn new<M: Combine>(isa: Isa) -> Self {
        Self {
            scalar: Compiled::one_lane::<OneLane<M>>(),
            along: Compiled::permuting::<Along<M>>(isa),
            across: Compiled::permuting::<Across<M>>(isa),
        }
    }
}

struct OneLane<M>(PhantomData<M>);

impl<M: Combine> Kernel for OneLane<M> {
    type Lane = M::Lane;
    type Args = FractionalArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = M::Lane>>(args: &FractionalArgs) {
        // SAFETY: the conditions of `FractionalArgs`.
        unsafe {
            let cells = &*args.cells;
            let single = cells.first().is_some_and(|cell| cell.closes);
            for row in split_windows(&*args.rows) {
                let src = args.at.src.wrapping_offset(row[0].src);
                let dst = args.at.dst.wrapping_offset(row[0].dst);
                if single && row.len() == 1 {
                    for cell in cells {
                        V::load(src.wrapping_offset(cell.src)).store(dst.wrapping_offset(cell.dst));
                    }
                } else {
                    for window in split_windows(cells) {
                        let taps = row.iter().flat_map(|tap| window.iter().map(|cell| tap.src + cell.src));
                        let total =
                            taps.map(|tap| V::load(args.at.src.offset(tap))).fold(V::splat(M::IDENTITY), M::combine);
                        total.store(dst.wrapping_offset(window[0].dst));
                    }
                }
                (*args.prefetcher).tick(cells.len());
            }
        }
    }
}

struct Across<M>(PhantomData<M>);

impl<M: Combine> PermuteKernel for Across<M> {
    type Lane = M::Lane;
    type Args = FractionalArgs;

    #[inline(always)]
    unsafe fn run<V: Permute<Lane = M::Lane>>(args: &FractionalArgs) {
        // SAFETY: each window comes from the rows in `args`.
        unsafe {
            for row in split_windows(&*args.rows) {
                match *row {
                    [a, b] => across::<M, V>(args, &[a, b]),
                    [a, b, c] => across::<M, V>(args, &[a, b, c]),
                    _ => across::<M, V>(args, row),
                }
            }
        }
    }
}

/// # Safety
/// As for [`PermuteKernel::run`], and `row` is a window of `args.rows`.
#[inline(always)]
unsafe fn across<M: Combine, V: Permute<Lane = M::Lane>>(args: &FractionalArgs, row: &[FractionalTap]) {
    let dst = args.at.dst.wrapping_offset(row[0].dst);
    let planes = row.iter().fold(0, |all, tap| all | tap.planes);
    // SAFETY: the conditions of `FractionalArgs`.
    unsafe {
        let identity = V::splat(M::IDENTITY);
        let prefetcher = &mut *args.prefetcher;
        let mut total = identity;
        let mut real = 0;
        for cell in &*args.cells {
            let src = args.at.src.wrapping_offset(cell.src);
            let mut column = identity;
            for (index, tap) in row.iter().enumerate() {
                let lanes = V::load_some(src.wrapping_offset(tap.src), tap.planes).only(tap.planes, identity);
                column = if index == 0 { lanes } else { M::combine(column, lanes) };
            }
            (total, real) = (M::combine(total, column.only(cell.planes, identity)), real | cell.planes);
            if cell.closes {
                total.store_some(dst.wrapping_offset(cell.dst), planes & real);
                // The next planes' results, which hardware does not see coming.
                prefetch::<true>(dst.wrapping_offset(cell.dst).wrapping_add(V::BYTES));
                (total, real) = (identity, 0);
                prefetcher.tick(8);
            }
        }
    }
}

struct Along<M>(PhantomData<M>);

/// Windows whose results fit in a vector, and whose cells fit in two.
struct VectorOfWindows<V> {
    first: FractionalTap,
    /// Where each window starts among those cells.
    starts: V,
    loads: [u64; 2],
    results: u64,
}

impl<M: Combine> PermuteKernel for Along<M> {
    type Lane = M::Lane;
    type Args = FractionalArgs;

    #[inline(always)]
    unsafe fn run<V: Permute<Lane = M::Lane>>(args: &FractionalArgs) {
        // SAFETY: the conditions of `FractionalArgs`. Windows move only forward, so a group loads from its first to its last.
        unsafe {
            let mut cells = &*args.cells;
            let kernel = split_windows(cells).next().map_or(0, <[FractionalTap]>::len);
            while !cells.is_empty() {
                let mut groups = ArrayVec::<VectorOfWindows<V>, 8>::new();
                while let (&[first, ..], false) = (cells, groups.is_full()) {
                    let mut starts = [M::Lane::ZERO; 64];
                    let mut len = 0;
                    let mut loaded = 0;
                    while let Some(cell) = cells.first().filter(|_| len < V::LANES) {
                        let start = (cell.src - first.src) as usize / size_of::<M::Lane>();
                        if start + kernel > 2 * V::LANES {
                            break;
                        }
                        starts[len] = Lane::with_bits(start as i64);
                        (len, loaded, cells) = (len + 1, start + kernel, &cells[kernel..]);
                    }
                    let [low, high, results] =
                        [loaded, loaded.saturating_sub(V::LANES), len].map(|count| first_lanes(count.min(V::LANES)));
                    groups.push(VectorOfWindows {
                        first,
                        starts: V::load(starts.as_ptr().cast()),
                        loads: [low, high],
                        results,
                    });
                }
                for row in split_windows(&*args.rows) {
                    match (row, kernel) {
                        (&[a], 1) => along::<M, V>(args.at, &groups, &[a], 1),
                        (&[a, b], 2) => along::<M, V>(args.at, &groups, &[a, b], 2),
                        _ => along::<M, V>(args.at, &groups, row, kernel),
                    }
                    (*args.prefetcher).tick(8 * groups.len());
                }
            }
        }
    }
}

/// # Safety
/// The processor has `V`, and the groups' cells are valid at each tap of `row`, and so are their results.
#[inline(always)]
unsafe fn along<M: Combine, V: Permute<Lane = M::Lane>>(
    at: Cursor,
    groups: &[VectorOfWindows<V>],
    row: &[FractionalTap],
    kernel: usize,
) {
    for &VectorOfWindows { first, mut starts, loads, results } in groups {
        // SAFETY: the conditions of `FractionalArgs`.
        unsafe {
            let mut line = [V::splat(M::IDENTITY); 2];
            for (index, tap) in row.iter().enumerate() {
                for half in 0..2 {
                    let src = at.src.wrapping_offset(tap.src + first.src).wrapping_add(half * V::BYTES);
                    let cells = V::load_some(src, loads[half]);
                    line[half] = if index == 0 { cells } else { M::combine(line[half], cells) };
                }
            }
            let mut total = line[0].permute_two(line[1], starts);
            for _ in 1..kernel {
                starts = starts.add_bits(V::splat(Lane::with_bits(1)));
                total = M::combine(total, line[0].permute_two(line[1], starts));
            }
            let dst = at.dst.wrapping_offset(row[0].dst + first.dst);
            total.store_some(dst, results);
            // No tile names these results, so nothing else fetches them.
            prefetch::<true>(dst.wrapping_add(PREFETCH_DISTANCE));
        }
    }
}

#[test]
#[cfg(debug_checks)]
#[should_panic(expected = "a fractional result would overrun")]
fn a_planted_overrun_is_found() {
    let cells = [1f32; 4];
    let mut results = [0f32; 3];
    let at = Cursor::new(cells.as_ptr().cast(), results.as_mut_ptr().cast());
    crate::cpu::bounds::grant(Reach::of(at.src).memory(16));
    crate::cpu::bounds::grant(Reach::of(at.dst).memory(8));
    let taps = [0, 4, 8].map(|offset| FractionalTap { src: offset, dst: offset, planes: 1, closes: true });
    let args = FractionalArgs { at, rows: &taps[..1], cells: &taps, prefetcher: &mut Prefetcher::default() };
    // SAFETY: the third result exists, though it has not been granted.
    unsafe { Compiled::one_lane::<OneLane<crate::cpu::reducers::monoids::Max<f32>>>().call(&args) }
}
