//! Pools regions. A job is one image and as many channels as fill a vector.
//!
//! A job copies those channels side by side into a buffer that stays in cache, once for all the image's boxes. A gradient is
//! summed in that buffer, box after box, so its bits do not depend on the threads.

pub(crate) mod kernel;
pub(crate) mod transfer;

use crate::array::{DType, Result};
use crate::cpu::bounds::{addresses, grant, revoke_all};
use crate::cpu::maps::convert::{Narrow, NarrowHalf, Widen, WidenHalf};
use crate::cpu::numbers::dispatch::with_real;
use crate::cpu::schedule::Machine;
use crate::cpu::simd::{Compiled, Widths};
use crate::cpu::threads::{Checkpoint, for_each_tile, useful_threads};
use crate::cpu::tile::cursor::{Cursor, Loop};
use crate::cpu::tile::map::Map;
use crate::cpu::tile::prefetch::Prefetcher;
use crate::cpu::tile::scratch::Scratch;
use crate::cpu::tile::transpose::Copier;
use crate::geometry::{Bounds, Boxes, REGION_AXES, RegionBins, product};
use half::bf16;
use kernel::{PoolRegion, RegionArgs, RegionWork};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};
use transfer::{RawBatch, Transfer, dense};

/// For a cell of an image that regions are pooled from, and for a bin.
const EACH_CELL: f32 = 4.0;
const EACH_BIN: f32 = 50.0;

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
struct Cluster {
    regions: Vec<usize>,
    bounds: Bounds,
}

/// What the threads of a run share.
struct Common<'a> {
    boxes: &'a Boxes<'a>,
    arrays: RegionArrays<'a>,
    /// The images, and the channels of each.
    batch: [usize; 2],
    work: RegionWork,
    /// The bytes of the float that is computed in.
    real: usize,
    /// For the arrays' cells, and for indices.
    copiers: [Copier; 2],
    /// For half floats: to that float, and back.
    converters: Option<[Map; 2]>,
    /// Each worker's buffers: for cells, bins, indices, and half floats.
    buffers: Vec<*mut [u8]>,
    /// Each worker's room for the bins of a box.
    spare_bins: Vec<Mutex<RegionBins>>,
    prefetch_nearest: bool,
}

// SAFETY: a worker has its own buffers, and jobs write disjoint cells.
unsafe impl Sync for Common<'_> {}

pub(crate) fn volume(cells: &Bounds) -> usize {
    product(cells.iter().map(Range::len))
}

/// The boxes of one image share a copy, unless they are so sparse that copying each on its own is less.
fn clusters(boxes: &Boxes<'_>, regions: Vec<usize>, backward: bool) -> Vec<Cluster> {
    if backward {
        return vec![Cluster { regions, bounds: boxes.bins.lens.map(|len| 0..len) }];
    }
    let cluster = |regions: Vec<usize>| {
        let along = |axis: usize| {
            let ranges = regions.iter().map(|&region| boxes.bounds[region][axis].clone()).filter(|own| !own.is_empty());
            ranges.reduce(|all, own| all.start.min(own.start)..all.end.max(own.end)).unwrap_or(0..0)
        };
        Cluster { bounds: std::array::from_fn(along), regions }
    };
    let (apart, together): (Vec<Cluster>, _) =
        (regions.iter().map(|&region| cluster(vec![region])).collect(), cluster(regions));
    if apart.iter().map(|cluster| volume(&cluster.bounds)).sum::<usize>() < volume(&together.bounds) {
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
        let isa = self.isa;
        let RegionArrays { dtype, backward, .. } = arrays;
        let real = if dtype == DType::F64 { dtype } else { DType::F32 };
        let kernels = with_real!(real, R => Widths::new::<PoolRegion<R>>(isa));
        let after =
            |&first: &usize| Some(first + kernels.fitting(channels - first).lanes).filter(|&next| next < channels);
        let blocks: Vec<usize> = std::iter::successors(Some(0), after).collect();

        let mut of_image = vec![Vec::new(); images];
        let bins_each = product(boxes.bins.counts);
        boxes
            .images
            .iter()
            .enumerate()
            .filter(|_| bins_each > 0)
            .for_each(|(region, &image)| of_image[image].push(region));
        let clusters: Vec<Vec<Cluster>> =
            of_image.into_iter().map(|regions| clusters(boxes, regions, backward)).collect();
        let copied = || clusters.iter().flatten().map(|cluster| volume(&cluster.bounds));

        let jobs = images * blocks.len();
        let cycles = blocks.len() as f32
            * (EACH_CELL * copied().sum::<usize>() as f32 + EACH_BIN * (boxes.images.len() * bins_each) as f32);
        let workers = ((cycles / self.tuning.memory.cycles_per_thread) as usize).clamp(1, useful_threads()?.min(jobs));
        let most = copied().max().unwrap_or(0);
        let halves = dtype != real;
        let vectors = [most, bins_each, bins_each, if halves { most.max(bins_each) } else { 0 }];
        let bytes = vectors.map(|vectors| vectors.max(1).saturating_mul(kernels.fitting(channels).lanes * real.size()));
        let common = Common {
            boxes,
            arrays,
            batch: [images, channels],
            work: match (interpolates, backward) {
                (true, false) => RegionWork::Align,
                (true, true) => RegionWork::AlignGradient,
                (false, false) if arrays.indices.is_some() => RegionWork::PoolWithIndices,
                (false, false) => RegionWork::Pool,
                (false, true) => RegionWork::PoolGradient,
            },
            real: real.size(),
            copiers: [dtype.size(), size_of::<i32>()].map(|size| Copier::new(isa, size)),
            converters: halves.then(|| match dtype {
                DType::F16 => [Map::new::<WidenHalf>(isa), Map::new::<NarrowHalf>(isa)],
                _ => [Map::new::<Widen<bf16, f32>>(isa), Map::new::<Narrow<f32, bf16>>(isa)],
            }),
            buffers: scratch.temporaries(bytes.into_iter().cycle().take(bytes.len() * workers))?,
            spare_bins: (0..workers).map(|_| boxes.spare_bins().map(Mutex::new)).collect::<Result<_>>()?,
            prefetch_nearest: self.tuning.memory.prefetch_nearest,
        };
        for_each_tile(jobs, workers, &|worker, job| {
            let image = job / blocks.len();
            let channel = blocks[job % blocks.len()];
            // SAFETY: the buffers have room for the largest cluster, and the caller vouches for the batches.
            unsafe {
                Job::new(&common, worker, channel, kernels.fitting(channels - channel)).run(image, &clusters[image])
            }
        });
        Ok(())
    }
}

struct Job<'a> {
    common: &'a Common<'a>,
    buffers: &'a [*mut [u8]],
    spare_bins: &'a Mutex<RegionBins>,
    channel: usize,
    kernel: &'a Compiled<RegionArgs>,
    prefetcher: Prefetcher,
}

impl<'a> Job<'a> {
    fn new(common: &'a Common<'a>, worker: usize, channel: usize, kernel: &'a Compiled<RegionArgs>) -> Self {
        let mut prefetcher = Prefetcher::default();
        prefetcher.aim(std::iter::empty(), common.prefetch_nearest);
        Self {
            common,
            buffers: &common.buffers[4 * worker..][..4],
            spare_bins: &common.spare_bins[worker],
            channel,
            kernel,
            prefetcher,
        }
    }

    /// # Safety
    /// The arrays are valid, the buffers have room for these clusters, and no other thread has this image's channels.
    unsafe fn run(&mut self, image: usize, clusters: &[Cluster]) {
        let Common { boxes, arrays: RegionArrays { backward, images, regions, indices, .. }, work, real, .. } =
            *self.common;
        let cells = self.buffers[0].cast::<u8>();
        let values = self.buffers[1].cast::<u8>();
        let tile_indices = self.buffers[2].cast::<u8>();
        let mut checkpoint = Checkpoint::default();
        let all_bins = boxes.bins.counts.map(|count| 0..count);
        let vector = self.kernel.lanes * real;
        let mut spare_bins = self.spare_bins.lock().unwrap_or_else(PoisonError::into_inner);
        let [cell_copier, index_copier] = &self.common.copiers;
        let channels = self.channel..self.channel + self.kernel.lanes;
        let transfer = |copier, batch, cells: &Bounds, stores| Transfer::new(copier, batch, &channels, cells, stores);
        self.grant_memory();
        let of_values = transfer(cell_copier, regions, &all_bins, !backward);
        let of_indices = indices.map(|indices| transfer(index_copier, indices, &all_bins, !backward));
        for Cluster { regions: numbers, bounds } in clusters {
            let strides = dense(bounds, vector);
            let of_cells = transfer(cell_copier, images, bounds, backward);
            assert_fits(bounds, &boxes.bins.lens, vector, self.buffers[0]);
            let origin = cells.wrapping_offset(
                -(0..REGION_AXES).map(|axis| bounds[axis].start as isize * strides[axis]).sum::<isize>(),
            );
            // SAFETY: the bounds hold every tap, and have just been checked against the image and the buffer.
            unsafe {
                if backward {
                    cells.write_bytes(0, volume(bounds) * vector)
                } else {
                    self.exchange(&of_cells, image, cells)
                }
                for (place, &region) in numbers.iter().enumerate() {
                    checkpoint.pass(volume(&all_bins) * EACH_BIN as usize + volume(bounds) / 16);
                    // A job has only a few lines of each box's bins, too few for the hardware to fetch ahead.
                    let next = numbers.get(place + 1).into_iter();
                    let transfers = || [&of_values].into_iter().chain(&of_indices);
                    let targets = next.flat_map(|&next| transfers().map(move |each| each.stretches(next)));
                    self.prefetcher.aim(targets, self.common.prefetch_nearest);
                    let indices = tile_indices.cast();
                    let prefetcher = &raw mut self.prefetcher;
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

    /// Lets the kernels touch the job's buffers, and the batches as far as their shapes reach.
    fn grant_memory(&self) {
        let Common {
            boxes,
            arrays: RegionArrays { dtype, images, regions, indices, .. },
            batch: [count, channels],
            ..
        } = *self.common;
        revoke_all();
        self.buffers.iter().for_each(|&buffer| grant(addresses(buffer)));
        grant(images.memory([count, channels], &boxes.bins.lens, dtype.size()));
        let of_bins =
            |batch: RawBatch<'_>, size| batch.memory([boxes.images.len(), channels], &boxes.bins.counts, size);
        grant(of_bins(regions, dtype.size()));
        indices.into_iter().for_each(|indices| grant(of_bins(indices, size_of::<i32>())));
    }

    /// Runs a transfer to or from a buffer of reals, whatever float the array has.
    ///
    /// # Safety
    /// As for [`Transfer::run`].
    unsafe fn exchange(&mut self, transfer: &Transfer<'_>, entry: usize, buffer: *mut u8) {
        let halves = self.buffers[3].cast::<u8>();
        let &Transfer { len, stores, .. } = transfer;
        // SAFETY: the buffer of half floats has room for as many cells as any other.
        unsafe {
            let Some([widen, narrow]) = &self.common.converters else {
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
}

/// Panics unless some cells lie in an image of these lengths, and a buffer has `vector` bytes for each.
fn assert_fits(cells: &Bounds, lens: &[usize; REGION_AXES], vector: usize, buffer: *const [u8]) {
    assert!(
        cells.iter().zip(lens).all(|(cells, &len)| cells.end <= len),
        "{cells:?} would overrun an image of {lens:?}"
    );
    assert!(volume(cells) * vector <= buffer.len(), "{cells:?} would overrun their buffer");
}

#[test]
fn planted_overruns_are_found() {
    let fits = |cells: Bounds| std::panic::catch_unwind(|| assert_fits(&cells, &[1, 4, 8], 16, &[0; 256])).is_ok();
    for (why, cells, want) in [
        ("the last cells of the image fill the buffer", [0..1, 2..4, 0..8], true),
        ("a row below the image", [0..1, 3..5, 0..8], false),
        ("more cells than the buffer has", [0..1, 1..4, 0..8], false),
    ] {
        assert_eq!(fits(cells), want, "{why}");
    }
}
