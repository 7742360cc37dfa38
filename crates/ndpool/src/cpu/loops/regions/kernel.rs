//! Pools the bins of one region, with a channel in each lane.
//!
//! ```text
//! for each bin:
//!     result = sum(weight(z) * weight(y) * weight(x) * image[z, y, x] for its taps z, y, x)      or their maximum
//! ```
//!
//! Every bin has its own taps, but all channels share them. So it is channels that fill the vectors.

use crate::cpu::bounds::Reach;
use crate::cpu::numbers::real::Real;
use crate::cpu::simd::{Kernel, Lane, Preconditions, Vector};
use crate::cpu::tile::prefetch::Prefetcher;
use crate::geometry::{REGION_AXES, RegionBins, WeightedCell, product};
use std::marker::PhantomData;
use std::ops::Range;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RegionWork {
    Align,
    /// Adds each bin's gradient to the image's.
    AlignGradient,
    Pool,
    PoolWithIndices,
    PoolGradient,
}

/// Valid if the image has a vector at each tap of the region, and for `PoolGradient` at every cell, densely. `values`
/// has a vector for each bin, row-major. For the last two kinds of work, so has `indices`, in `i32`s.
pub(crate) struct RegionArgs {
    pub work: RegionWork,
    pub bins: *const RegionBins,
    pub region: usize,
    /// Where the cell whose indices are all 0 would be, and the strides in bytes.
    pub image: *mut u8,
    pub strides: [isize; REGION_AXES],
    pub values: *mut u8,
    pub indices: *mut i32,
    pub prefetcher: *mut Prefetcher,
}

impl Preconditions for RegionArgs {
    fn check(&self, _: usize) {
        assert!(self.indices.is_aligned());
        // SAFETY: the bins outlive the call.
        let bins = unsafe { &*self.bins };
        let dims = bins.bounds(self.region).into_iter().zip(self.strides);
        let reach = |reach: Reach, (cells, stride): (Range<usize>, isize)| {
            reach.moved(cells.start as isize * stride).along(cells.len(), stride)
        };
        dims.fold(Reach::of(self.image), reach).assert_granted("a region's taps");
        let vector = self.strides[REGION_AXES - 1];
        Reach::of(self.values).along(product(bins.counts), vector).assert_granted("a region's bins");
    }
}

pub(crate) struct PoolRegion<R>(PhantomData<R>);

impl<R: Real> Kernel for PoolRegion<R> {
    type Lane = R;
    type Args = RegionArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = R>>(args: &RegionArgs) {
        // SAFETY: the bins outlive the call, and the rest is as the arguments state.
        unsafe {
            match args.work {
                RegionWork::Align => each_tap::<V, Align>(args),
                RegionWork::AlignGradient => each_tap::<V, AlignGradient>(args),
                RegionWork::Pool => each_tap::<V, Maximum>(args),
                RegionWork::PoolWithIndices => argmax::<V>(args),
                RegionWork::PoolGradient => scatter::<R>(args, V::LANES),
            }
        }
    }
}

/// What is done with the taps of a bin, where their order does not matter.
trait TapWork {
    /// What a bin holds before its first tap, if it is written. One without taps holds 0.
    fn start<R: Real>() -> Option<R>;

    /// The bin's next value, after some taps of one row.
    ///
    /// # Safety
    /// The processor has `V`, and the image a vector at each of the `cells`.
    unsafe fn row<V: Vector, const N: usize>(value: V, cells: [*mut u8; N], weights: [V; N], row_weight: V) -> V;
}

/// Takes a few taps of one column of bins at a time, which stay in registers while it goes down the rows. Bins have
/// few taps, and no two alike, so a loop over each bin's own would mostly wait for branches.
///
/// # Safety
/// As for [`Kernel::run`].
#[inline(always)]
unsafe fn each_tap<V: Vector<Lane: Real>, W: TapWork>(args: &RegionArgs) {
    // SAFETY: the bins outlive the call, the values have a vector for each, and the image one at each tap.
    unsafe {
        let bins = &*args.bins;
        let mut plane = args.values;
        let rows = bins.along(args.region, 1);
        let columns = bins.along(args.region, 2);
        let [_, height, width] = bins.counts;
        for zs in bins.along(args.region, 0) {
            if let Some(start) = W::start::<V::Lane>() {
                for (row, ys) in rows.clone().enumerate() {
                    for (column, xs) in columns.clone().enumerate() {
                        let has_taps = !(zs.is_empty() | ys.is_empty() | xs.is_empty());
                        V::splat(if has_taps { start } else { Lane::ZERO })
                            .store(plane.add((row * width + column) * V::BYTES));
                    }
                }
            }
            for z in zs {
                for (column, xs) in columns.clone().enumerate() {
                    for xs in xs.chunks(4) {
                        let top = plane.add(column * V::BYTES);
                        match *xs {
                            [a] => down_rows::<V, W, 1>(args, z, rows.clone(), [a], top),
                            [a, b] => down_rows::<V, W, 2>(args, z, rows.clone(), [a, b], top),
                            [a, b, c] => down_rows::<V, W, 3>(args, z, rows.clone(), [a, b, c], top),
                            _ => down_rows::<V, W, 4>(args, z, rows.clone(), [xs[0], xs[1], xs[2], xs[3]], top),
                        }
                        (*args.prefetcher).tick(4 * height);
                    }
                }
            }
            plane = plane.add(height * width * V::BYTES);
        }
    }
}

/// # Safety
/// As for [`Kernel::run`]. The taps are those of a column of bins, whose first value is at `top`.
#[inline(always)]
unsafe fn down_rows<'a, V: Vector<Lane: Real>, W: TapWork, const N: usize>(
    args: &RegionArgs,
    z: &WeightedCell,
    rows: impl Iterator<Item = &'a [WeightedCell]>,
    xs: [WeightedCell; N],
    top: *mut u8,
) {
    // SAFETY: the column has a value for each of `rows`, and the image a vector at each tap.
    unsafe {
        let mut firsts = [args.image; N];
        let mut weights = [V::splat(Lane::ZERO); N];
        for tap in 0..N {
            firsts[tap] = args.cell(z.cell, 0, xs[tap].cell);
            weights[tap] = V::splat(Real::of(z.weight * xs[tap].weight));
        }
        let mut bin = top;
        let bin_pitch = (*args.bins).counts[2] * V::BYTES;
        let pitch = args.strides[1];
        for ys in rows {
            let mut value = V::load(bin);
            for y in ys {
                let mut cells = firsts;
                for cell in &mut cells {
                    *cell = cell.wrapping_offset(y.cell as isize * pitch);
                }
                value = W::row(value, cells, weights, V::splat(Real::of(y.weight)));
            }
            if W::start::<V::Lane>().is_some() {
                value.store(bin);
            }
            bin = bin.wrapping_add(bin_pitch);
        }
    }
}

impl RegionArgs {
    #[inline(always)]
    fn cell(&self, z: usize, y: usize, x: usize) -> *mut u8 {
        let [depth, height, width] = self.strides;
        self.image.wrapping_offset(z as isize * depth + y as isize * height + x as isize * width)
    }
}

struct Align;

impl TapWork for Align {
    #[inline(always)]
    fn start<R: Real>() -> Option<R> {
        Some(R::ZERO)
    }

    #[inline(always)]
    unsafe fn row<V: Vector, const N: usize>(sum: V, cells: [*mut u8; N], weights: [V; N], row_weight: V) -> V {
        // SAFETY: the image has a vector at each of the cells.
        unsafe {
            let mut row = V::load(cells[0]).mul(weights[0]);
            for tap in 1..N {
                row = row.add_product(V::load(cells[tap]), weights[tap]);
            }
            sum.add_product(row, row_weight)
        }
    }
}

struct AlignGradient;

impl TapWork for AlignGradient {
    #[inline(always)]
    fn start<R: Real>() -> Option<R> {
        None
    }

    #[inline(always)]
    unsafe fn row<V: Vector, const N: usize>(upstream: V, cells: [*mut u8; N], weights: [V; N], row_weight: V) -> V {
        let share = upstream.mul(row_weight);
        for tap in 0..N {
            // SAFETY: the image has a vector at each of the cells.
            unsafe { V::load(cells[tap]).add_product(share, weights[tap]).store(cells[tap]) };
        }
        upstream
    }
}

struct Maximum;

impl TapWork for Maximum {
    #[inline(always)]
    fn start<R: Real>() -> Option<R> {
        Some(R::LOWEST)
    }

    #[inline(always)]
    unsafe fn row<V: Vector, const N: usize>(mut best: V, cells: [*mut u8; N], _: [V; N], _: V) -> V {
        for cell in cells {
            // SAFETY: the image has a vector at each of the cells.
            best = best.max(unsafe { V::load(cell) });
        }
        best
    }
}

/// The maximum of each bin, and its index. The first of equal cells wins, and the last of NaNs. A bin without cells
/// gives 0, at the index -1.
///
/// # Safety
/// As for [`Kernel::run`].
#[inline(always)]
unsafe fn argmax<V: Vector<Lane: Real>>(args: &RegionArgs) {
    // SAFETY: the bins outlive the call.
    let bins = unsafe { &*args.bins };
    let mut bin = 0;
    let rows = bins.along(args.region, 1);
    let columns = bins.along(args.region, 2);
    for zs in bins.along(args.region, 0) {
        for ys in rows.clone() {
            for xs in columns.clone() {
                // SAFETY: bins are counted row-major.
                unsafe { argmax_of_bin::<V>(args, bin, [zs, ys, xs]) };
                bin += 1;
            }
        }
    }
}

/// # Safety
/// As for [`Kernel::run`], and the taps are those of this bin.
#[inline(always)]
unsafe fn argmax_of_bin<V: Vector<Lane: Real>>(
    args: &RegionArgs,
    bin: usize,
    [zs, ys, xs]: [&[WeightedCell]; REGION_AXES],
) {
    // SAFETY: the image has a vector at each tap, and the values and the indices one for this bin.
    unsafe {
        let [_, height, width] = (*args.bins).lens;
        let index_of =
            |z: &WeightedCell, y: &WeightedCell, x: &WeightedCell| ((z.cell * height + y.cell) * width + x.cell) as i64;
        let (mut best, mut index) = match (zs, ys, xs) {
            ([z, ..], [y, ..], [x, ..]) => (V::splat(Lane::LOWEST), V::splat(Lane::with_bits(index_of(z, y, x)))),
            _ => (V::splat(Lane::ZERO), V::splat(Lane::with_bits(-1))),
        };
        for z in zs {
            for y in ys {
                for x in xs {
                    let cell = V::load(args.cell(z.cell, y.cell, x.cell));
                    let wins = V::either(cell.exceeds(best), cell.is_nan());
                    best = cell.select(wins, best);
                    index = V::splat(Lane::with_bits(index_of(z, y, x))).select(wins, index);
                }
            }
        }
        best.store(args.values.add(bin * V::BYTES));
        let mut lanes = [<V::Lane as Lane>::ZERO; 16];
        index.store(lanes.as_mut_ptr().cast());
        for (lane, index) in lanes[..V::LANES].iter().enumerate() {
            args.indices.add(bin * V::LANES + lane).write(index.bits() as i32);
        }
        (*args.prefetcher).tick(4);
    }
}

/// Adds each bin's gradient to the cell that its index names, if that is one.
///
/// # Safety
/// As for [`Kernel::run`], with vectors of so many lanes.
#[inline(always)]
unsafe fn scatter<R: Real>(args: &RegionArgs, lanes: usize) {
    // SAFETY: the bins outlive the call, there are a value and an index for each, and each index is checked.
    unsafe {
        let [cells, bins] = [(*args.bins).lens, (*args.bins).counts].map(|shape| shape.iter().product::<usize>());
        for at in 0..bins * lanes {
            let index = args.indices.add(at).read() as usize;
            if index < cells {
                let sum = args.image.cast::<R>().add(index * lanes + at % lanes);
                *sum = *sum + args.values.cast::<R>().add(at).read();
            }
        }
    }
}
