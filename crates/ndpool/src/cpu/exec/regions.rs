//! Pools regions. A job is one image and as many channels as fill a vector.
//!
//! It copies those channels side by side into a buffer that stays in cache, once for all the image's boxes. A gradient is
//! summed in that buffer, box after box, so its bits do not depend on the threads.

use super::nest::Nest;
use super::scratch::Scratch;
use crate::array::{DType, Result};
use crate::cpu::kernel::cursor::{Cursor, Loop};
use crate::cpu::kernel::loops::map::Map;
use crate::cpu::kernel::loops::regions::{PoolRegion, RegionArgs, RegionWork};
use crate::cpu::kernel::loops::transpose::Copier;
use crate::cpu::kernel::maps::convert::{Narrow, NarrowHalf, Widen, WidenHalf};
use crate::cpu::kernel::numbers::dispatch::with_real;
use crate::cpu::kernel::prefetch::Prefetcher;
use crate::cpu::schedule::Machine;
use crate::cpu::simd::{Compiled, Widths};
use crate::cpu::threads::{Checkpoint, for_each_tile, useful_threads};
use crate::geometry::{REGION_AXES, RegionBins, product};
use half::bf16;
use std::ops::Range;

/// An `(images or boxes, channels, *spatial)` array: its cell whose indices are all 0, and its strides in cells.
#[derive(Clone, Copy, Debug)]
pub struct RawBatch<'a> {
    #[allow(missing_docs)]
    pub start: *mut u8,
    #[allow(missing_docs)]
    pub strides: &'a [isize],
}

/// The arrays of one run. A backward pass reads the last two, and writes the images' gradient.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct RegionArrays<'a> {
    pub dtype: DType,
    pub backward: bool,
    pub images: RawBatch<'a>,
    pub regions: RawBatch<'a>,
    /// For a maximum, an `i32` for each bin. Only its backward pass needs them.
    pub indices: Option<RawBatch<'a>>,
}

type Cells = [Range<usize>; REGION_AXES];

/// Boxes of one image that share a copy of its cells.
struct Group {
    regions: Vec<usize>,
    bounds: Cells,
}

/// What the threads of a run share.
struct Shared<'a> {
    bins: &'a RegionBins,
    arrays: RegionArrays<'a>,
    work: RegionWork,
    /// The bytes of the float that is computed in.
    real: usize,
    /// For the arrays' cells, and for indices.
    copiers: [Copier; 2],
    /// For half floats: to that float, and back.
    converters: Option<[Map; 2]>,
    /// Each worker's buffers: for cells, bins, indices, and half floats.
    buffers: Vec<*mut u8>,
    cycles_per_bin: usize,
}

// SAFETY: a worker has its own buffers, and jobs write disjoint cells.
unsafe impl Sync for Shared<'_> {}

fn volume(cells: &Cells) -> usize {
    product(cells.iter().map(Range::len))
}

/// The boxes of one image share a copy, unless they are so sparse that copying each on its own is less.
fn groups(bins: &RegionBins, regions: Vec<usize>, backward: bool) -> Vec<Group> {
    if backward {
        return vec![Group { regions, bounds: bins.lens.map(|len| 0..len) }];
    }
    let group = |regions: Vec<usize>| Group { bounds: bins.bounds(&regions), regions };
    let (apart, together): (Vec<Group>, _) =
        (regions.iter().map(|&region| group(vec![region])).collect(), group(regions));
    if apart.iter().map(|group| volume(&group.bounds)).sum::<usize>() < volume(&together.bounds) {
        apart
    } else {
        vec![together]
    }
}

impl Machine {
    /// # Safety
    /// The arrays are aligned and valid for these bins, with so many images and channels. What is written overlaps nothing.
    pub unsafe fn pool_regions(
        &self,
        bins: &RegionBins,
        [images, channels]: [usize; 2],
        interpolates: bool,
        arrays: RegionArrays<'_>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (isa, RegionArrays { dtype, backward, .. }) = (self.isa, arrays);
        let real = if dtype == DType::F64 { dtype } else { DType::F32 };
        let kernels = with_real!(real, R => Widths::new::<PoolRegion<R>>(isa));
        let after =
            |&first: &usize| Some(first + kernels.fitting(channels - first).lanes).filter(|&next| next < channels);
        let blocks: Vec<usize> = std::iter::successors(Some(0), after).collect();

        let (mut of_image, bins_each) = (vec![Vec::new(); images], product(bins.counts));
        bins.images
            .iter()
            .enumerate()
            .filter(|_| bins_each > 0)
            .for_each(|(region, &image)| of_image[image].push(region));
        let groups: Vec<Vec<Group>> = of_image.into_iter().map(|regions| groups(bins, regions, backward)).collect();
        let copied = || groups.iter().flatten().map(|group| volume(&group.bounds));

        let (costs, jobs) = (&self.tuning.costs, images * blocks.len());
        let cycles = blocks.len() as f32
            * (costs.regions.0 * copied().sum::<usize>() as f32
                + costs.regions.1 * (bins.images.len() * bins_each) as f32);
        let workers = ((cycles / self.tuning.memory.cycles_per_thread) as usize).clamp(1, useful_threads()?.min(jobs));
        let (most, halves) = (copied().max().unwrap_or(0), dtype != real);
        let vectors = [most, bins_each, bins_each, if halves { most.max(bins_each) } else { 0 }];
        let bytes = vectors.map(|vectors| vectors.max(1).saturating_mul(kernels.fitting(channels).lanes * real.size()));
        let shared = Shared {
            bins,
            arrays,
            work: match (interpolates, backward) {
                (true, false) => RegionWork::Align,
                (true, true) => RegionWork::AlignGradient,
                (false, false) => RegionWork::Pool,
                (false, true) => RegionWork::PoolGradient,
            },
            real: real.size(),
            copiers: [dtype.size(), size_of::<i32>()].map(|size| Copier::new(isa, size, costs)),
            converters: halves.then(|| match dtype {
                DType::F16 => [Map::new::<WidenHalf>(isa), Map::new::<NarrowHalf>(isa)],
                _ => [Map::new::<Widen<bf16, f32>>(isa), Map::new::<Narrow<f32, bf16>>(isa)],
            }),
            buffers: scratch.temporaries(bytes.into_iter().cycle().take(bytes.len() * workers))?,
            cycles_per_bin: costs.regions.1 as usize,
        };
        for_each_tile(jobs, workers, &|worker, job| {
            let (image, channel) = (job / blocks.len(), blocks[job % blocks.len()]);
            // SAFETY: the buffers have room for the largest group, and the arrays are this function's precondition.
            unsafe {
                Job::new(&shared, worker, channel, kernels.fitting(channels - channel)).run(image, &groups[image])
            }
        });
        Ok(())
    }
}

struct Job<'a> {
    shared: &'a Shared<'a>,
    buffers: &'a [*mut u8],
    channel: usize,
    kernel: &'a Compiled<RegionArgs>,
    prefetcher: Prefetcher,
}

impl<'a> Job<'a> {
    fn new(shared: &'a Shared<'a>, worker: usize, channel: usize, kernel: &'a Compiled<RegionArgs>) -> Self {
        let mut prefetcher = Prefetcher::default();
        prefetcher.aim(std::iter::empty());
        Self { shared, buffers: &shared.buffers[4 * worker..][..4], channel, kernel, prefetcher }
    }

    /// # Safety
    /// The arrays are valid, the buffers have room for these groups, and no other thread has this image's channels.
    unsafe fn run(&mut self, image: usize, groups: &[Group]) {
        let Shared { bins, arrays: RegionArrays { backward, images, regions, indices, .. }, work, real, .. } =
            *self.shared;
        let (cells, values, tile_indices, mut checkpoint) =
            (self.buffers[0], self.buffers[1], self.buffers[2], Checkpoint::default());
        let (all_bins, vector) = (bins.counts.map(|count| 0..count), self.kernel.lanes * real);
        for Group { regions: numbers, bounds } in groups {
            let strides = dense(bounds, vector);
            let origin = cells.wrapping_offset(
                -(0..REGION_AXES).map(|axis| bounds[axis].start as isize * strides[axis]).sum::<isize>(),
            );
            // SAFETY: the bounds lie in the image and hold every tap, and the rest is this function's precondition.
            unsafe {
                if backward {
                    cells.write_bytes(0, volume(bounds) * vector)
                } else {
                    self.exchange(images, image, bounds, cells, false)
                }
                for &region in numbers {
                    checkpoint.pass(volume(&all_bins) * self.shared.cycles_per_bin + volume(bounds) / 16);
                    let args =
                        RegionArgs { work, bins, region, image: origin, strides, values, indices: tile_indices.cast() };
                    if !backward {
                        self.kernel.call(&args);
                    }
                    self.exchange(regions, region, &all_bins, values, !backward);
                    indices.inspect(|&indices| self.copy(1, indices, region, &all_bins, tile_indices, !backward));
                    if backward {
                        self.kernel.call(&args);
                    }
                }
                if backward {
                    self.exchange(images, image, bounds, cells, true);
                }
            }
        }
    }

    /// Loads some cells of one entry of a batch into a buffer of reals, or `stores` them from there.
    ///
    /// # Safety
    /// As for [`copy`](Self::copy).
    unsafe fn exchange(&mut self, batch: RawBatch<'_>, entry: usize, cells: &Cells, buffer: *mut u8, stores: bool) {
        let (halves, len) = (self.buffers[3], volume(cells) * self.kernel.lanes);
        // SAFETY: the buffer of half floats has room for as many cells as any other.
        unsafe {
            let Some([widen, narrow]) = &self.shared.converters else {
                return self.copy(0, batch, entry, cells, buffer, stores);
            };
            if stores && len > 0 {
                narrow.run(Cursor::new(buffer, halves), [Loop::ONCE, Loop::new(len, 4, 2)], 0, 0, &mut self.prefetcher);
            }
            self.copy(0, batch, entry, cells, halves, stores);
            if !stores && len > 0 {
                widen.run(Cursor::new(halves, buffer), [Loop::ONCE, Loop::new(len, 2, 4)], 0, 0, &mut self.prefetcher);
            }
        }
    }

    /// Like [`exchange`](Self::exchange) without converting, by one of the copiers.
    ///
    /// # Safety
    /// The batch has those cells, and the buffer room for them.
    unsafe fn copy(
        &mut self,
        copier: usize,
        batch: RawBatch<'_>,
        entry: usize,
        cells: &Cells,
        buffer: *mut u8,
        stores: bool,
    ) {
        let (copier, lanes) = (&self.shared.copiers[copier], self.kernel.lanes);
        let (size, in_buffer) = (copier.size as isize, dense(cells, lanes * copier.size));
        let spatial = batch.strides[2..].iter().rev().zip(cells.iter().zip(in_buffer).rev());
        let first = spatial.clone().map(|(stride, (cells, _))| stride.wrapping_mul(cells.start as isize));
        let first = first
            .fold(entry as isize * batch.strides[0] + self.channel as isize * batch.strides[1], isize::wrapping_add);
        let array = batch.start.wrapping_offset(first.wrapping_mul(size));
        let level = |len, stride: isize, own| match stride.wrapping_mul(size) {
            stride if stores => Loop::new(len, own, stride),
            stride => Loop::new(len, stride, own),
        };
        let mut loops: Vec<Loop> = spatial.map(|(&stride, (cells, own))| level(cells.len(), stride, own)).collect();
        loops.push(level(lanes, batch.strides[1], size));
        loops.sort_by_key(|level| std::cmp::Reverse(level.dst.unsigned_abs()));
        let mut nest = Nest::default();
        loops.into_iter().for_each(|level| nest.push(level));
        let at = if stores { Cursor::new(buffer, array) } else { Cursor::new(array, buffer) };
        // SAFETY: the loops are those cells on both sides.
        unsafe { nest.copy(at, copier, &mut self.prefetcher) }
    }
}

/// The strides of some cells in a buffer, each of which has these bytes.
fn dense(cells: &Cells, bytes: usize) -> [isize; REGION_AXES] {
    std::array::from_fn(|axis| (product(cells[axis + 1..].iter().map(Range::len)) * bytes) as isize)
}
