//! Pools the bins of one region, with a channel in each lane.
//!
//! ```text
//! for each bin:
//!     result = sum(weight(z) * weight(y) * weight(x) * image[z, y, x] for its taps z, y, x)      or their maximum
//! ```
//!
//! Every bin has its own taps, but all channels share them. So it is channels that fill the vectors.

use crate::cpu::kernel::numbers::real::Real;
use crate::cpu::simd::{Kernel, Lane, Preconditions, Vector};
use crate::geometry::{REGION_AXES, RegionBins, Weighted};
use std::marker::PhantomData;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RegionWork {
    Align,
    /// Adds each bin's gradient to the image's.
    AlignGradient,
    Pool,
    PoolGradient,
}

/// Valid if the image has a vector at each tap of the region, and for `PoolGradient` at every cell, densely. `values`
/// has a vector for each bin, row-major. For a maximum, so has `indices`, in `i32`s.
pub(crate) struct RegionArgs {
    pub work: RegionWork,
    pub bins: *const RegionBins,
    pub region: usize,
    /// Where the cell whose indices are all 0 would be, and the strides in bytes.
    pub image: *mut u8,
    pub strides: [isize; REGION_AXES],
    pub values: *mut u8,
    pub indices: *mut i32,
}

impl Preconditions for RegionArgs {
    fn check(&self, _: usize) {
        assert!(!self.values.is_null() && self.indices.is_aligned());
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
                RegionWork::Align => each_bin::<V, Align>(args),
                RegionWork::AlignGradient => each_bin::<V, AlignGradient>(args),
                RegionWork::Pool => each_bin::<V, Maximum>(args),
                RegionWork::PoolGradient => scatter::<R>(args, V::LANES),
            }
        }
    }
}

/// What is done with the taps of one bin.
trait BinWork {
    /// # Safety
    /// As for [`Kernel::run`], and the taps are those of this bin.
    unsafe fn run<V: Vector<Lane: Real>>(args: &RegionArgs, bin: usize, taps: [&[Weighted]; REGION_AXES]);
}

/// # Safety
/// As for [`Kernel::run`].
#[inline(always)]
unsafe fn each_bin<V: Vector<Lane: Real>, W: BinWork>(args: &RegionArgs) {
    // SAFETY: the bins outlive the call.
    let (bins, mut bin) = (unsafe { &*args.bins }, 0);
    let (rows, columns) = (bins.along(args.region, 1), bins.along(args.region, 2));
    for zs in bins.along(args.region, 0) {
        for ys in rows.clone() {
            for xs in columns.clone() {
                // SAFETY: bins are counted row-major.
                unsafe { W::run::<V>(args, bin, [zs, ys, xs]) };
                bin += 1;
            }
        }
    }
}

impl RegionArgs {
    #[inline(always)]
    fn cell(&self, z: &Weighted, y: &Weighted, x: &Weighted) -> *mut u8 {
        let [depth, height, width] = self.strides;
        self.image.wrapping_offset(z.cell as isize * depth + y.cell as isize * height + x.cell as isize * width)
    }
}

struct Align;

impl BinWork for Align {
    #[inline(always)]
    unsafe fn run<V: Vector<Lane: Real>>(args: &RegionArgs, bin: usize, [zs, ys, xs]: [&[Weighted]; REGION_AXES]) {
        // SAFETY: the image has a vector at each tap, and the values one for this bin.
        unsafe {
            let mut sum = V::splat(Lane::ZERO);
            for z in zs {
                for y in ys {
                    let mut row = V::splat(Lane::ZERO);
                    for x in xs {
                        row = row.add_product(V::load(args.cell(z, y, x)), V::splat(Real::of(x.weight)));
                    }
                    sum = sum.add_product(row, V::splat(Real::of(z.weight * y.weight)));
                }
            }
            sum.store(args.values.add(bin * V::BYTES));
        }
    }
}

struct AlignGradient;

impl BinWork for AlignGradient {
    #[inline(always)]
    unsafe fn run<V: Vector<Lane: Real>>(args: &RegionArgs, bin: usize, [zs, ys, xs]: [&[Weighted]; REGION_AXES]) {
        // SAFETY: the image has a vector at each tap, and the values one for this bin.
        unsafe {
            let upstream = V::load(args.values.add(bin * V::BYTES));
            for z in zs {
                for y in ys {
                    let row = upstream.mul(V::splat(Real::of(z.weight * y.weight)));
                    for x in xs {
                        let cell = args.cell(z, y, x);
                        V::load(cell).add_product(row, V::splat(Real::of(x.weight))).store(cell);
                    }
                }
            }
        }
    }
}

/// The first of equal cells wins, and the last of NaNs. A bin without cells gives 0, at the index -1.
struct Maximum;

impl BinWork for Maximum {
    #[inline(always)]
    unsafe fn run<V: Vector<Lane: Real>>(args: &RegionArgs, bin: usize, [zs, ys, xs]: [&[Weighted]; REGION_AXES]) {
        // SAFETY: the image has a vector at each tap, and the values and the indices one for this bin.
        unsafe {
            let [_, height, width] = (*args.bins).lens;
            let index_of =
                |z: &Weighted, y: &Weighted, x: &Weighted| ((z.cell * height + y.cell) * width + x.cell) as i64;
            let (mut best, mut index) = match (zs, ys, xs) {
                ([z, ..], [y, ..], [x, ..]) => (V::splat(Lane::LOWEST), V::splat(Lane::with_bits(index_of(z, y, x)))),
                _ => (V::splat(Lane::ZERO), V::splat(Lane::with_bits(-1))),
            };
            for z in zs {
                for y in ys {
                    for x in xs {
                        let cell = V::load(args.cell(z, y, x));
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
        }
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
