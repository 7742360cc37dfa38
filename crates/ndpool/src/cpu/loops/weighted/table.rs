//! Weighted sums along one axis, by a [table](WindowTable) of its windows, with vectors across it.
//!
//! ```text
//! for each plane, for each window, for x in 0..len:
//!     dst[window][x] = sum(weight * src[cell][x] for (cell, weight) in table[window])
//! ```

use crate::array::{DType, Result};
use crate::cpu::bounds::Reach;
use crate::cpu::reducers::monoids::Sum;
use crate::cpu::reducers::total::{TERMS, Total};
use crate::cpu::reducers::unroll::each_vector;
use crate::cpu::schedule::writer::{Block, Writer};
use crate::cpu::simd::{Compiled, Isa, Kernel, Lane, Preconditions, Vector, Widths};
use crate::cpu::tile::Tile;
use crate::cpu::tile::cursor::{Cursor, Loop};
use crate::cpu::tile::nest::{Nest, VectorCost};
use crate::cpu::tile::prefetch::Prefetcher;
use crate::cpu::tile::scratch::{StepCache, Workspace};
use crate::cpu::tile::step::{Action, Walk};
use crate::cpu::tuning::Choice;
use crate::geometry::{Axis, AxisWeights, WeightedCell, WindowTable};
use crate::op::Type;
use std::marker::PhantomData;

/// For each tap and each result.
const ACCESS: f32 = 1.2;
/// For starting on a window of one line.
const WINDOW_START: f32 = 12.0;
/// For writing a tap into the table.
const LISTING: f32 = 4.0;

/// Sums the windows of one dim.
#[derive(Clone)]
pub(crate) struct TableStep {
    pub dim: usize,
    pub weights: AxisWeights,
    /// The type of its results.
    pub sums: Type,
    kernels: Widths<TableArgs>,
    /// The most windows and cells of a tile along the dim.
    most_windows: usize,
    most_cells: usize,
}

impl TableStep {
    pub fn new(isa: Isa, sums: Type, dim: usize, weights: AxisWeights) -> Self {
        let kernels = match sums {
            Type::Cell(DType::F32) => Widths::new::<WeighTable<f32>>(isa),
            Type::Cell(DType::F64) => Widths::new::<WeighTable<f64>>(isa),
            Type::Cell(DType::I64) => Compiled::one_lane::<WeighTable<i64>>().into(),
            Type::I128 => Compiled::one_lane::<WeighTable<i128>>().into(),
            other => unreachable!("no weighted sum is kept in {other}"),
        };
        Self { dim, weights, sums, kernels, most_windows: 0, most_cells: 0 }
    }

    /// The same step for cells that are `u8`s, which it sums as `f32`s.
    pub fn of_bytes(&self, isa: Isa) -> Self {
        Self { sums: DType::F32.into(), kernels: Widths::new::<WeighTable<f32, true>>(isa), ..*self }
    }

    pub fn lanes(&self) -> usize {
        self.kernels.lanes()
    }

    /// The cycles for some lines of an axis, which have `inner` contiguous cells at each position.
    pub fn cycles(&self, axis: &Axis, lines: usize, inner: usize) -> f32 {
        let windows = axis.count as f32;
        let taps = axis.len as f32 + windows;
        let line = WINDOW_START * windows + ACCESS * (taps + windows) * self.kernels.vectors(inner) as f32;
        LISTING * taps + lines as f32 * line
    }

    /// Adds itself to a pass, and returns its results.
    pub fn write(&self, writer: &mut Writer<'_>, src: Block) -> Block {
        let most_windows = writer.pass.tiling.extents[self.dim];
        let most_cells = writer.pass.axes[self.dim].max_cells_with_halo(most_windows);
        let dst = writer.block(self.sums.size(), src.location.pooled | 1 << self.dim, src.location.transposed_at);
        writer.push(Box::new(Self { most_windows, most_cells, ..self.clone() }), src, None, &dst, None);
        dst
    }
}

impl Action for TableStep {
    fn name(&self) -> Choice {
        Choice("WeighTable")
    }

    fn dims(&self) -> Vec<usize> {
        vec![self.dim]
    }

    fn reserve(&self, cache: &mut StepCache) -> Result<()> {
        // Neighbouring windows share at most one cell.
        cache.lists::<WindowTable>().make_room(self.most_windows, self.most_cells.saturating_add(self.most_windows))
    }

    unsafe fn run(&self, tile: &Tile<'_>, walk: &mut Walk<'_>, workspace: &mut Workspace) {
        let Self { dim, ref kernels, .. } = *self;
        let Workspace { caches, prefetcher, checkpoint, .. } = workspace;
        let cache = &mut caches[walk.number];
        let windows = &tile.windows[dim];
        if cache.ranges.first() != Some(windows) {
            self.weights.tabulate(&tile.pass.axes[dim], windows.clone(), tile.cells[dim].start, cache.lists());
            cache.ranges.clear();
            cache.ranges.push(windows.clone());
        }
        let table: &WindowTable = cache.lists();

        let sizes = [walk.step.src.as_ref().map_or(0, |src| src.size), walk.step.dst.size];
        let along = walk.loops[dim];
        let mut nest = Nest::default();
        walk.nest(&mut nest, Some(dim));
        let run = nest.pop_if(|run| [run.src, run.dst] == sizes.map(|size| size as isize));
        let planes = nest.pop();
        let cost = VectorCost { lanes: kernels.fitting(run.len).lanes, cycles: tile.cells[dim].len() + along.len };
        nest.for_each_piece(walk.at, [Loop::ONCE, planes, run], cost, checkpoint, |at, [_, planes, run]| {
            // SAFETY: the table names the cells of the tile's windows, counted from the tile's first.
            unsafe { kernels.fitting(run.len).call(&TableArgs { at, planes, along, len: run.len, table, prefetcher }) }
        });
    }
}

/// Valid if `len` fills a vector, and in each plane that many lanes are contiguous at each tap and at each result.
struct TableArgs {
    at: Cursor,
    planes: Loop,
    /// The windows, with the strides of a cell and of a result.
    along: Loop,
    len: usize,
    table: *const WindowTable,
    prefetcher: *mut Prefetcher,
}

impl Preconditions for TableArgs {
    fn check(&self, lanes: usize) {
        let Self { at, planes, along, len, .. } = *self;
        assert!(len >= lanes, "{len} cells do not fill {lanes} lanes");
        // SAFETY: the table outlives the call.
        let cells = unsafe { &*self.table }.bounds(0..along.len);
        let first = Reach::of(at.src).along(planes.len, planes.src).moved(cells.start as isize * along.src);
        first.along(cells.len(), along.src).assert_granted("a table's taps");
        Reach::of(at.dst).along(planes.len, planes.dst).along(along.len, along.dst).assert_granted("a table's results");
    }
}

/// A lane that can hold a weight. Those of integers are whole numbers.
trait Weighable: Lane {
    fn weight(weight: f64) -> Self;
}

macro_rules! weighable {
    ($($type:ty $(as $through:ty)?),*) => {$(
        impl Weighable for $type {
            #[inline(always)]
            fn weight(weight: f64) -> Self { weight $(as $through)? as Self }
        }
    )*};
}

weighable!(f32, f64, i64, i128 as i64);

/// Integers must have one lane, since vectors cannot multiply them. With `BYTES`, cells are `u8`s and lanes `f32`s.
struct WeighTable<L, const BYTES: bool = false>(PhantomData<L>);

impl<L: Weighable, const BYTES: bool> Kernel for WeighTable<L, BYTES> {
    type Lane = L;
    type Args = TableArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = L>>(args: &TableArgs) {
        let TableArgs { planes, along, len, .. } = *args;
        // SAFETY: the table and the prefetcher outlive the call, and each window's taps and result are valid.
        unsafe {
            for plane in 0..planes.len {
                let mut at = args.at.advanced(&planes, plane);
                for taps in (*args.table).taps(0..along.len) {
                    match *taps {
                        [a] => few_taps::<V, BYTES, 1>(at, along.src, len, [a]),
                        [a, b] => few_taps::<V, BYTES, 2>(at, along.src, len, [a, b]),
                        [a, b, c] => few_taps::<V, BYTES, 3>(at, along.src, len, [a, b, c]),
                        [a, b, c, d] => few_taps::<V, BYTES, 4>(at, along.src, len, [a, b, c, d]),
                        _ if len >= 4 * V::LANES => many_taps::<V, BYTES, 4>(at, along.src, len, taps),
                        _ if len >= 2 * V::LANES => many_taps::<V, BYTES, 2>(at, along.src, len, taps),
                        _ => many_taps::<V, BYTES, 1>(at, along.src, len, taps),
                    }
                    (*args.prefetcher).tick((taps.len() + 1) * len / V::LANES);
                    at.dst = at.dst.wrapping_offset(along.dst);
                }
            }
        }
    }
}

/// Sums a window whose weights stay in registers.
///
/// # Safety
/// The processor has `V`. `len` cells, which fill a vector, are valid at `at.dst` and at each tap, where cells are `stride`
/// bytes apart.
#[inline(always)]
unsafe fn few_taps<V: Vector<Lane: Weighable>, const BYTES: bool, const N: usize>(
    at: Cursor,
    stride: isize,
    len: usize,
    taps: [WeightedCell; N],
) {
    // SAFETY: the last vector is moved back until it fits in `len`.
    unsafe {
        let mut rows = [at.src; N];
        let mut weights = [V::splat(Lane::ZERO); N];
        each_vector!(tap < N, {
            rows[tap] = at.src.offset(taps[tap].cell as isize * stride);
            weights[tap] = V::splat(Weighable::weight(taps[tap].weight));
        });
        let mut next = 0;
        while next < len {
            let x = next.min(len - V::LANES);
            let mut sum = load::<V, BYTES>(rows[0], x).mul(weights[0]);
            for tap in 1..N {
                sum = sum.add_product(load::<V, BYTES>(rows[tap], x), weights[tap]);
            }
            sum.store(at.dst.add(x * size_of::<V::Lane>()));
            next += V::LANES;
        }
    }
}

/// Sums a window of any length, `U` vectors at a time.
///
/// # Safety
/// As for [`few_taps`], and `len` fills `U` vectors.
#[inline(always)]
unsafe fn many_taps<V: Vector<Lane: Weighable>, const BYTES: bool, const U: usize>(
    at: Cursor,
    stride: isize,
    len: usize,
    taps: &[WeightedCell],
) {
    let mut next = 0;
    while next < len {
        let x = next.min(len - U * V::LANES);
        // SAFETY: the last vectors are moved back until they fit in `len`.
        unsafe {
            let mut total = Total::<Sum<V::Lane>, V, U>::new();
            for (number, taps) in taps.chunks(TERMS).enumerate() {
                if number > 0 {
                    total.settle();
                }
                for tap in taps {
                    let row = at.src.offset(tap.cell as isize * stride);
                    let weight = V::splat(Weighable::weight(tap.weight));
                    each_vector!(index < U, {
                        total.add_product(index, load::<V, BYTES>(row, x + index * V::LANES), weight);
                    });
                }
            }
            total.store(at.dst.add(x * size_of::<V::Lane>()));
        }
        next += U * V::LANES;
    }
}

/// Loads the cells of a row from `x` on.
///
/// # Safety
/// The processor has `V`, and there is a cell for each lane.
#[inline(always)]
unsafe fn load<V: Vector, const BYTES: bool>(row: *const u8, x: usize) -> V {
    // SAFETY: the caller vouches for `V`, and for one cell for each lane.
    unsafe {
        if !BYTES {
            return V::load(row.add(x * size_of::<V::Lane>()));
        }
        // The lowest bit of this float is worth 1, so adding a byte to its bits adds it to its value.
        let base = V::splat(Lane::with_bits(8_388_608f32.to_bits().into()));
        V::load_bytes(row.add(x)).add_bits(base).sub(base)
    }
}
