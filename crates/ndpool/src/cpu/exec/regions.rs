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
use crate::cpu::kernel::prefetch::{Prefetcher, Stretches};
use crate::cpu::schedule::Machine;
use crate::cpu::simd::{Compiled, Widths};
use crate::cpu::threads::{Checkpoint, for_each_tile, useful_threads};
use crate::geometry::{Bounds, Boxes, REGION_AXES, RegionBins, product};
use half::bf16;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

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

/// Boxes of one image that share a copy of its cells.
struct Group {
    regions: Vec<usize>,
    bounds: Bounds,
}

/// What the threads of a run share.
struct Shared<'a> {
    boxes: &'a Boxes<'a>,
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
    /// Each worker's room for the bins of a box.
    spare_bins: Vec<Mutex<RegionBins>>,
    cycles_per_bin: usize,
    prefetch_nearest: bool,
}

// SAFETY: a worker has its own buffers, and jobs write disjoint cells.
unsafe impl Sync for Shared<'_> {}

fn volume(cells: &Bounds) -> usize {
    product(cells.iter().map(Range::len))
}

/// The boxes of one image share a copy, unless they are so sparse that copying each on its own is less.
fn groups(boxes: &Boxes<'_>, regions: Vec<usize>, backward: bool) -> Vec<Group> {
    if backward {
        return vec![Group { regions, bounds: boxes.bins.lens.map(|len| 0..len) }];
    }
    let group = |regions: Vec<usize>| {
        let along = |axis: usize| {
            let ranges = regions.iter().map(|&region| boxes.bounds[region][axis].clone()).filter(|own| !own.is_empty());
            ranges.reduce(|all, own| all.start.min(own.start)..all.end.max(own.end)).unwrap_or(0..0)
        };
        Group { bounds: std::array::from_fn(along), regions }
    };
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
    /// The arrays are aligned and valid for these boxes, with so many images and channels. What is written overlaps nothing.
    pub unsafe fn pool_regions(
        &self,
        boxes: &Boxes<'_>,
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

        let (mut of_image, bins_each) = (vec![Vec::new(); images], product(boxes.bins.counts));
        boxes
            .images
            .iter()
            .enumerate()
            .filter(|_| bins_each > 0)
            .for_each(|(region, &image)| of_image[image].push(region));
        let groups: Vec<Vec<Group>> = of_image.into_iter().map(|regions| groups(boxes, regions, backward)).collect();
        let copied = || groups.iter().flatten().map(|group| volume(&group.bounds));

        let (costs, jobs) = (&self.tuning.costs, images * blocks.len());
        let cycles = blocks.len() as f32
            * (costs.regions.0 * copied().sum::<usize>() as f32
                + costs.regions.1 * (boxes.images.len() * bins_each) as f32);
        let workers = ((cycles / self.tuning.memory.cycles_per_thread) as usize).clamp(1, useful_threads()?.min(jobs));
        let (most, halves) = (copied().max().unwrap_or(0), dtype != real);
        let vectors = [most, bins_each, bins_each, if halves { most.max(bins_each) } else { 0 }];
        let bytes = vectors.map(|vectors| vectors.max(1).saturating_mul(kernels.fitting(channels).lanes * real.size()));
        let shared = Shared {
            boxes,
            arrays,
            work: match (interpolates, backward) {
                (true, false) => RegionWork::Align,
                (true, true) => RegionWork::AlignGradient,
                (false, false) if arrays.indices.is_some() => RegionWork::PoolWithIndices,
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
            spare_bins: (0..workers).map(|_| boxes.spare_bins().map(Mutex::new)).collect::<Result<_>>()?,
            cycles_per_bin: costs.regions.1 as usize,
            prefetch_nearest: self.tuning.memory.prefetch_nearest,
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
    spare_bins: &'a Mutex<RegionBins>,
    channel: usize,
    kernel: &'a Compiled<RegionArgs>,
    prefetcher: Prefetcher,
}

impl<'a> Job<'a> {
    fn new(shared: &'a Shared<'a>, worker: usize, channel: usize, kernel: &'a Compiled<RegionArgs>) -> Self {
        let mut prefetcher = Prefetcher::default();
        prefetcher.aim(std::iter::empty(), shared.prefetch_nearest);
        Self {
            shared,
            buffers: &shared.buffers[4 * worker..][..4],
            spare_bins: &shared.spare_bins[worker],
            channel,
            kernel,
            prefetcher,
        }
    }

    /// # Safety
    /// The arrays are valid, the buffers have room for these groups, and no other thread has this image's channels.
    unsafe fn run(&mut self, image: usize, groups: &[Group]) {
        let Shared { boxes, arrays: RegionArrays { backward, images, regions, indices, .. }, work, real, .. } =
            *self.shared;
        let (cells, values, tile_indices, mut checkpoint) =
            (self.buffers[0], self.buffers[1], self.buffers[2], Checkpoint::default());
        let (all_bins, vector) = (boxes.bins.counts.map(|count| 0..count), self.kernel.lanes * real);
        let mut spare_bins = self.spare_bins.lock().unwrap_or_else(PoisonError::into_inner);
        let [cell_copier, index_copier] = &self.shared.copiers;
        let of_values = self.transfer(cell_copier, regions, &all_bins, !backward);
        let of_indices = indices.map(|indices| self.transfer(index_copier, indices, &all_bins, !backward));
        for Group { regions: numbers, bounds } in groups {
            let (strides, of_cells) = (dense(bounds, vector), self.transfer(cell_copier, images, bounds, backward));
            let origin = cells.wrapping_offset(
                -(0..REGION_AXES).map(|axis| bounds[axis].start as isize * strides[axis]).sum::<isize>(),
            );
            // SAFETY: the bounds lie in the image and hold every tap, and the rest is this function's precondition.
            unsafe {
                if backward {
                    cells.write_bytes(0, volume(bounds) * vector)
                } else {
                    self.exchange(&of_cells, image, cells)
                }
                for (place, &region) in numbers.iter().enumerate() {
                    checkpoint.pass(volume(&all_bins) * self.shared.cycles_per_bin + volume(bounds) / 16);
                    // A job has only a few lines of each box's bins, too few for the hardware to fetch ahead.
                    let next = numbers.get(place + 1).into_iter();
                    let transfers = || [&of_values].into_iter().chain(&of_indices);
                    let targets = next.flat_map(|&next| transfers().map(move |each| each.stretches(next)));
                    self.prefetcher.aim(targets, self.shared.prefetch_nearest);
                    let (indices, prefetcher) = (tile_indices.cast(), &raw mut self.prefetcher);
                    let (bins, number) = boxes.bins_of(region, &mut spare_bins, &mut |cycles| checkpoint.pass(cycles));
                    let args =
                        RegionArgs { work, bins, region: number, image: origin, strides, values, indices, prefetcher };
                    if !backward {
                        self.kernel.call(&args);
                    }
                    self.exchange(&of_values, region, values);
                    of_indices.iter().for_each(|transfer| transfer.run(region, tile_indices, &mut self.prefetcher));
                    if backward {
                        self.kernel.call(&RegionArgs { prefetcher: &raw mut self.prefetcher, ..args });
                    }
                }
                if backward {
                    self.exchange(&of_cells, image, cells);
                }
            }
        }
    }

    /// Runs a transfer to or from a buffer of reals, whatever float the array has.
    ///
    /// # Safety
    /// As for [`Transfer::run`].
    unsafe fn exchange(&mut self, transfer: &Transfer<'_>, entry: usize, buffer: *mut u8) {
        let (halves, &Transfer { len, stores, .. }) = (self.buffers[3], transfer);
        // SAFETY: the buffer of half floats has room for as many cells as any other.
        unsafe {
            let Some([widen, narrow]) = &self.shared.converters else {
                return transfer.run(entry, buffer, &mut self.prefetcher);
            };
            if stores && len > 0 {
                narrow.run(Cursor::new(buffer, halves), [Loop::ONCE, Loop::new(len, 4, 2)], 0, 0, &mut self.prefetcher);
            }
            transfer.run(entry, halves, &mut self.prefetcher);
            if !stores && len > 0 {
                widen.run(Cursor::new(halves, buffer), [Loop::ONCE, Loop::new(len, 2, 4)], 0, 0, &mut self.prefetcher);
            }
        }
    }

    fn transfer(&self, copier: &'a Copier, batch: RawBatch<'_>, cells: &Bounds, stores: bool) -> Transfer<'a> {
        let (lanes, size) = (self.kernel.lanes, copier.size as isize);
        let spatial = batch.strides[2..].iter().rev().zip(cells.iter().zip(dense(cells, lanes * copier.size)).rev());
        let first = spatial.clone().map(|(stride, (cells, _))| stride.wrapping_mul(cells.start as isize));
        let first = first.fold(self.channel as isize * batch.strides[1], isize::wrapping_add);
        let level = |len, stride: isize, own| match stride.wrapping_mul(size) {
            stride if stores => Loop::new(len, own, stride),
            stride => Loop::new(len, stride, own),
        };
        let mut loops: Vec<Loop> = spatial.map(|(&stride, (cells, own))| level(cells.len(), stride, own)).collect();
        loops.push(level(lanes, batch.strides[1], size));
        loops.sort_by_key(|level| std::cmp::Reverse(level.dst.unsigned_abs()));
        let mut nest = Nest::default();
        loops.into_iter().for_each(|level| nest.push(level));
        let (pitch, run, runs) = match batch.strides[1] {
            1 => (batch.strides[batch.strides.len() - 1], lanes, volume(cells)),
            channel => (channel, volume(cells), lanes),
        };
        Transfer {
            copier,
            nest,
            first: batch.start.wrapping_offset(first.wrapping_mul(size)),
            pitch: batch.strides[0].wrapping_mul(size),
            len: volume(cells) * lanes,
            stores,
            if_dense: Stretches { start: 0, run: run * copier.size, pitch: pitch.wrapping_mul(size), runs },
        }
    }
}

/// A copy between a buffer and a job's channels of some cells, in any entry of a batch.
struct Transfer<'a> {
    copier: &'a Copier,
    nest: Nest,
    /// Its first cell in the first entry, and the bytes from one entry to the next.
    first: *mut u8,
    pitch: isize,
    /// Its cells, in all channels.
    len: usize,
    /// Whether it writes the batch.
    stores: bool,
    /// What to prefetch. For a batch with gaps that is wrong, which does no harm.
    if_dense: Stretches,
}

impl Transfer<'_> {
    fn start(&self, entry: usize) -> *mut u8 {
        self.first.wrapping_offset(self.pitch.wrapping_mul(entry as isize))
    }

    fn stretches(&self, entry: usize) -> Stretches {
        Stretches { start: self.start(entry).addr(), ..self.if_dense }
    }

    /// # Safety
    /// The batch has the cells, and the buffer room for them.
    unsafe fn run(&self, entry: usize, buffer: *mut u8, prefetcher: &mut Prefetcher) {
        let array = self.start(entry);
        let at = if self.stores { Cursor::new(buffer, array) } else { Cursor::new(array, buffer) };
        // SAFETY: the nest is those cells on both sides.
        unsafe { self.nest.clone().copy(at, self.copier, prefetcher) }
    }
}

/// The strides of some cells in a buffer, each of which has these bytes.
fn dense(cells: &Bounds, bytes: usize) -> [isize; REGION_AXES] {
    std::array::from_fn(|axis| (product(cells[axis + 1..].iter().map(Range::len)) * bytes) as isize)
}
