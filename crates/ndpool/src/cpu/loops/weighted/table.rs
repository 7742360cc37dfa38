//! Weighted sums by a [table](WindowTable) of windows, with vectors across them.
//!
//! ```text
//! for each plane, for each window, for each row, for x in 0..len:
//!     dst[window][row][x] = sum(weight * src[cell][row][x] for (cell, weight) in table[window])
//! ```
//!
//! Area bins each have a window in the table. Sliding windows share one, and are the rows, or else the run itself.

use super::orders::{Fastest, Listed, Listing, NEIGHBOURS, Order, Rows, Weighable, mirrored};
use crate::array::DType;
use crate::cpu::bounds::Reach;
use crate::cpu::reducers::unroll::each_vector;
use crate::cpu::simd::{Compiled, Isa, Kernel, Lane, Preconditions, Vector, Widths};
use crate::cpu::threads::Checkpoint;
use crate::cpu::tile::cursor::{Cursor, Loop};
use crate::cpu::tile::nest::{Nest, VectorCost};
use crate::cpu::tile::prefetch::Prefetcher;
use crate::geometry::{WeightedCell, WindowTable};
use crate::op::Type;
use std::marker::PhantomData;
use std::ops::Range;

/// The vectors that are summed side by side: enough to keep the multipliers busy.
pub(super) const STRIP: usize = 8;
/// A strip is half as wide if a window's rows would otherwise take more of the nearest cache than this.
const LARGEST_STRIP: usize = 24 << 10;

/// The loop for some cells and some order.
#[derive(Clone)]
pub(super) struct TableLoop {
    pub kernels: Widths<TableArgs>,
    /// The bytes of a cell and of a sum.
    sizes: [isize; 2],
}

impl TableLoop {
    pub fn new(isa: Isa, sums: Type) -> Self {
        let kernels = match sums {
            Type::Cell(DType::F32) => Widths::new::<WeighTable<Fastest<f32>>>(isa),
            Type::Cell(DType::F64) => Widths::new::<WeighTable<Fastest<f64>>>(isa),
            Type::Cell(DType::I64) => Compiled::one_lane::<WeighTable<Fastest<i64>>>().into(),
            Type::I128 => Compiled::one_lane::<WeighTable<Fastest<i128>>>().into(),
            other => unreachable!("no weighted sum is kept in {other}"),
        };
        Self { kernels, sizes: [sums.size() as isize; 2] }
    }

    /// For cells that are `u8`s, which it sums as `f32`s.
    pub fn of_bytes(isa: Isa) -> Self {
        Self { kernels: Widths::new::<WeighTable<Fastest<f32, true>>>(isa), sizes: [1, 4] }
    }

    /// For `f64`s, in the order of their [`Listing`].
    pub fn listed(isa: Isa) -> Self {
        Self { kernels: Widths::new::<WeighTable<Listed>>(isa), sizes: [8, 8] }
    }

    /// The bytes of a sum.
    pub fn size(&self) -> usize {
        self.sizes[1] as usize
    }

    /// Takes the loop that vectors run along out of a nest.
    pub fn run_of(&self, nest: &mut Nest) -> Loop {
        nest.pop_if(|run| [run.src, run.dst] == self.sizes)
    }
}

/// A table, and all else that the loop needs.
pub(super) struct Sweep<'a> {
    pub of: &'a TableLoop,
    pub table: &'a WindowTable,
    /// The table's windows, with the strides of a cell and of a result.
    pub along: Loop,
    pub listing: Listing,
    pub prefetcher: &'a mut Prefetcher,
    pub checkpoint: &'a mut Checkpoint,
}

/// Says that rows are windows which slide by so many cells. They then go through each strip together, while it is cached.
#[derive(Clone, Copy)]
pub(super) struct Slide {
    pub stride: usize,
    /// Whether the taps are [paired up](super::orders::pair_up), and both they and the windows are one cell apart.
    pub is_mirrored: bool,
    /// Room to gather a strip in. Rows that lie far apart fall into few sets of the cache, and would not stay there.
    pub room: Option<*mut [u8]>,
}

impl Sweep<'_> {
    /// Sums the windows at each place of a nest.
    ///
    /// # Safety
    /// Their cells and their results are valid there.
    pub unsafe fn run(&mut self, at: Cursor, mut nest: Nest) {
        let run = self.of.run_of(&mut nest);
        // The windows of a table take turns within a plane, where they share cells.
        let rows = if self.along.len == 1 { nest.pop() } else { Loop::ONCE };
        // SAFETY: the two loops and what is left are together the nest.
        unsafe { self.run_rows(at, nest, rows, run, None) }
    }

    /// The same with two more loops inside the nest, of which `run` is [contiguous](TableLoop::run_of).
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    pub unsafe fn run_rows(&mut self, at: Cursor, mut nest: Nest, rows: Loop, run: Loop, slide: Option<Slide>) {
        let Self { of, table, along, listing, .. } = *self;
        let prefetcher = &raw mut *self.prefetcher;
        let loops = [nest.pop(), rows, run];
        let cost =
            VectorCost { lanes: of.kernels.fitting(run.len).lanes, cycles: table.taps_before(along.len) + along.len };
        nest.for_each_piece(at, loops, cost, self.checkpoint, |at, [planes, rows, Loop { len, .. }]| {
            let args = TableArgs { at, planes, along, rows, len, table, listing, slide, prefetcher };
            // SAFETY: the kernel fits the run, and the caller vouches for the cells and the results.
            unsafe { of.kernels.fitting(len).call(&args) }
        });
    }
}

/// Valid if `len` fills a vector, and in each plane and row that many lanes are contiguous at each tap and at each result.
pub(super) struct TableArgs {
    at: Cursor,
    planes: Loop,
    along: Loop,
    rows: Loop,
    len: usize,
    table: *const WindowTable,
    listing: Listing,
    slide: Option<Slide>,
    prefetcher: *mut Prefetcher,
}

impl Preconditions for TableArgs {
    fn check(&self, lanes: usize) {
        let Self { at, planes, along, rows, len, .. } = *self;
        assert!(len >= lanes, "{len} cells do not fill {lanes} lanes");
        // SAFETY: the table outlives the call.
        let cells = unsafe { &*self.table }.bounds(0..along.len);
        let first = Reach::of(at.src).along(planes.len, planes.src).along(rows.len, rows.src);
        first.moved(cells.start as isize * along.src).along(cells.len(), along.src).assert_granted("a table's taps");
        let results = Reach::of(at.dst).along(planes.len, planes.dst).along(rows.len, rows.dst);
        results.along(along.len, along.dst).assert_granted("a table's results");
    }
}

struct WeighTable<O>(PhantomData<O>);

impl<O: Order> Kernel for WeighTable<O> {
    type Lane = O::Lane;
    type Args = TableArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = O::Lane>>(args: &TableArgs) {
        let TableArgs { planes, along, .. } = *args;
        // SAFETY: the table outlives the call, and each window's taps and results are valid.
        unsafe {
            for plane in 0..planes.len {
                let mut at = args.at.advanced(&planes, plane);
                for taps in (*args.table).taps(0..along.len) {
                    match *taps {
                        [a] if O::IS_FREE => few_taps::<O, V, 1>(args, at, [a]),
                        [a, b] if O::IS_FREE => few_taps::<O, V, 2>(args, at, [a, b]),
                        [a, b, c] if O::IS_FREE => few_taps::<O, V, 3>(args, at, [a, b, c]),
                        [a, b, c, d] if O::IS_FREE => few_taps::<O, V, 4>(args, at, [a, b, c, d]),
                        _ => many_taps::<O, V>(args, at, taps),
                    }
                    at.dst = at.dst.wrapping_offset(along.dst);
                }
            }
        }
    }
}

/// Sums a window whose weights stay in registers.
///
/// # Safety
/// As for [`Kernel::run`], with `at` in one plane and at the results of these taps.
#[inline(always)]
unsafe fn few_taps<O: Order, V: Vector<Lane = O::Lane>, const N: usize>(
    args: &TableArgs,
    at: Cursor,
    taps: [WeightedCell; N],
) {
    let TableArgs { along, rows, len, .. } = *args;
    // SAFETY: the last vector is moved back until it fits in `len`.
    unsafe {
        let mut weights = [V::splat(Lane::ZERO); N];
        each_vector!(tap < N, { weights[tap] = V::splat(Weighable::weight(taps[tap].weight)) });
        for row in 0..rows.len {
            let at = at.advanced(&rows, row);
            let mut cells = [at.src; N];
            each_vector!(tap < N, { cells[tap] = Rows { first: at.src, stride: along.src }.of(taps[tap].cell) });
            let mut next = 0;
            while next < len {
                let x = next.min(len - V::LANES);
                let mut sum = O::load::<V>(cells[0].add(x * O::CELL), 0).mul(weights[0]);
                for tap in 1..N {
                    sum = sum.add_product(O::load(cells[tap].add(x * O::CELL), 0), weights[tap]);
                }
                sum.store(at.dst.add(x * size_of::<V::Lane>()));
                next += V::LANES;
            }
            (*args.prefetcher).tick((N + 1) * len / V::LANES);
        }
    }
}

/// Sums a window of any length, a strip of vectors at a time.
///
/// # Safety
/// As for [`few_taps`].
#[inline(always)]
unsafe fn many_taps<O: Order, V: Vector<Lane = O::Lane>>(args: &TableArgs, at: Cursor, taps: &[WeightedCell]) {
    let TableArgs { rows, len, slide, .. } = *args;
    let crowds = slide.is_some() && taps.len() * STRIP * V::BYTES > LARGEST_STRIP;
    // Rows that share no cells go through all their strips one after another.
    let together = Loop { len: if slide.is_some() { rows.len } else { 1 }, ..rows };
    for row in 0..if slide.is_some() { 1 } else { rows.len } {
        let at = at.advanced(&rows, row);
        let mut done = 0;
        while done < len {
            let suits = |vectors: usize, next: usize| len >= vectors * V::LANES && len - done > next * V::LANES;
            // SAFETY: the run has room for a strip that suits it, and for one vector.
            done += unsafe {
                if const { V::UNROLLS } && !crowds && suits(STRIP, STRIP / 2) {
                    strip::<O, V, STRIP>(args, at, done, together, taps)
                } else if suits(STRIP / 2, 1) {
                    strip::<O, V, { STRIP / 2 }>(args, at, done, together, taps)
                } else {
                    strip::<O, V, 1>(args, at, done, together, taps)
                }
            };
        }
    }
}

/// Sums `U` vectors from `x` on in each of some rows, and returns how many lanes those are.
///
/// # Safety
/// As for [`few_taps`], and the run fills `U` vectors.
#[inline(always)]
unsafe fn strip<O: Order, V: Vector<Lane = O::Lane>, const U: usize>(
    args: &TableArgs,
    at: Cursor,
    x: usize,
    mut rows: Loop,
    taps: &[WeightedCell],
) -> usize {
    let x = x.min(args.len - U * V::LANES);
    let mut at = Cursor::new(at.src.wrapping_add(x * O::CELL), at.dst.wrapping_add(x * size_of::<V::Lane>()));
    let mut stride = args.along.src;
    // SAFETY: the strip has been moved back until it fits in the run, and the room is checked to hold its cells.
    unsafe {
        // Only area bins have cells of another type than their sums, and those do not slide.
        let slide = if const { V::UNROLLS && O::CELL == size_of::<V::Lane>() } { args.slide } else { None };
        if let Some(Slide { room: Some(room), stride: step, .. }) = slide {
            let Range { start, end } = (*args.table).ranges()[0];
            let end = end + (rows.len - 1) * step;
            assert!(end * U * V::BYTES <= room.len(), "a strip outgrew its room");
            for cell in start..end {
                let (row, copy) = (at.src.offset(cell as isize * stride), room.cast::<u8>().add(cell * U * V::BYTES));
                each_vector!(index < U, { O::load::<V>(row, index).store(copy.add(index * V::BYTES)) });
            }
            stride = (U * V::BYTES) as isize;
            (at.src, rows.src) = (room.cast(), stride * step as isize);
        }
        if matches!(slide, Some(Slide { is_mirrored: true, .. })) && rows.len >= NEIGHBOURS {
            mirrored_rows::<O, V>(args, at, rows, U, taps);
            return U * V::LANES;
        }
        for row in 0..rows.len {
            let at = at.advanced(&rows, row);
            let sums = O::sum::<V, U>(Rows { first: at.src, stride }, taps, args.listing);
            each_vector!(index < U, { sums[index].store(at.dst.add(index * V::BYTES)) });
            (*args.prefetcher).tick(U * (taps.len() + 1));
        }
    }
    U * V::LANES
}

/// Sums so many vectors in each of some rows, a few [neighbours](mirrored) at a time.
///
/// # Safety
/// As for [`strip`], and the rows are enough of them and [are mirrored](Slide::is_mirrored).
#[inline(always)]
unsafe fn mirrored_rows<O: Order, V: Vector<Lane = O::Lane>>(
    args: &TableArgs,
    at: Cursor,
    rows: Loop,
    vectors: usize,
    taps: &[WeightedCell],
) {
    let mut next = 0;
    while next < rows.len {
        let at = at.advanced(&rows, next.min(rows.len - NEIGHBOURS));
        // SAFETY: the last neighbours are moved back until they fit in the rows.
        unsafe {
            for index in 0..vectors {
                let cells = Rows { first: at.src.add(index * V::BYTES), stride: rows.src };
                let sums = if args.listing.mirror < 0.0 {
                    mirrored::<O, V, true>(cells, taps)
                } else {
                    mirrored::<O, V, false>(cells, taps)
                };
                each_vector!(row < NEIGHBOURS, { sums[row].store(at.advanced(&rows, row).dst.add(index * V::BYTES)) });
            }
            (*args.prefetcher).tick(vectors * (taps.len() + 4 * NEIGHBOURS));
        }
        next += NEIGHBOURS;
    }
}
