//! The bins of regions. Interpolating and then averaging is separable, so a bin is a short list of weights for each axis.
//!
//! Coordinates are worked out step by step as torchvision does, since rounding decides which cells a bin has.

use crate::array::{Result, require, reserve};
use crate::op::Regions;
use std::ops::Range;

/// Images of fewer pooled axes get axes of one cell in front.
pub(crate) const REGION_AXES: usize = 3;

/// A cell along one axis, with its weight. That of a maximum is 1.
#[derive(Clone, Copy)]
pub(crate) struct Weighted {
    pub cell: usize,
    pub weight: f64,
}

/// The taps of every bin of some boxes. Each names a cell of its axis, whatever the boxes hold.
pub(crate) struct RegionBins {
    /// The cells and the bins along each axis.
    pub lens: [usize; REGION_AXES],
    pub counts: [usize; REGION_AXES],
    /// The image of each box.
    pub images: Vec<usize>,
    /// Where each bin's taps start, by box and then by axis, and where the last ends.
    starts: Vec<usize>,
    taps: Vec<Weighted>,
}

/// A box along one axis.
struct Side<'a> {
    regions: &'a Regions,
    /// Rounds to the float that coordinates are worked in.
    round: fn(f64) -> f64,
    corners: [f64; 2],
    len: usize,
    count: usize,
}

impl RegionBins {
    /// The shapes have been checked, and `boxes` is row-major. Coordinates are `f32`s unless they are `double`.
    pub fn new(regions: &Regions, input: &[usize], output: &[usize], boxes: &[f64], double: bool) -> Result<Self> {
        let (dims, round) = (input.len() - 2, if double { |value| value } else { |value| f64::from(value as f32) });
        let padded = |shape: &[usize]| {
            std::array::from_fn(|axis| if axis + dims < REGION_AXES { 1 } else { shape[axis + dims - 1] })
        };
        let (lens, counts): ([usize; REGION_AXES], [usize; REGION_AXES]) = (padded(input), padded(output));
        let is_empty = output.contains(&0);
        let starts = reserve(if is_empty { 1 } else { output[0].saturating_mul(counts.iter().sum()) + 1 })?;
        let mut bins = Self { lens, counts, images: reserve(output[0])?, starts, taps: Vec::new() };
        bins.starts.push(0);
        for (number, row) in boxes.chunks_exact(1 + 2 * dims).enumerate() {
            let (image, images) = (row[0], input[0]);
            let names_one = image >= 0.0 && image < images as f64 && image.fract() == 0.0;
            require!(
                names_one,
                "row {number} of boxes names image {image}, but the input has {images}, numbered from 0"
            );
            require!(row.iter().all(|value| value.is_finite()), "row {number} of boxes is {row:?}, but must be finite");
            bins.images.push(image as usize);
            for axis in (0..REGION_AXES).filter(|_| !is_empty) {
                let column = REGION_AXES - axis;
                if column > dims {
                    bins.taps.push(Weighted { cell: 0, weight: 1.0 });
                    bins.starts.push(bins.taps.len());
                    continue;
                }
                let corners =
                    [column, column + dims].map(|column| round(round(row[column]) * round(regions.spatial_scale)));
                let side = Side { regions, round, corners, len: lens[axis], count: counts[axis] };
                for bin in 0..side.count {
                    if regions.interpolates {
                        side.sample(bin, &mut bins.taps)
                    } else {
                        side.cover(bin, &mut bins.taps)
                    }
                    bins.starts.push(bins.taps.len());
                }
            }
        }
        Ok(bins)
    }

    fn first_bin(&self, region: usize, axis: usize) -> usize {
        region * self.counts.iter().sum::<usize>() + self.counts[..axis].iter().sum::<usize>()
    }

    /// The taps of each bin of a box along one axis.
    #[inline(always)]
    pub fn along(&self, region: usize, axis: usize) -> impl Iterator<Item = &[Weighted]> + Clone {
        let first = self.first_bin(region, axis);
        self.starts[first..=first + self.counts[axis]].windows(2).map(|ends| &self.taps[ends[0]..ends[1]])
    }

    /// The smallest range of each axis that holds all taps of some boxes.
    pub fn bounds(&self, regions: &[usize]) -> [Range<usize>; REGION_AXES] {
        std::array::from_fn(|axis| {
            let cells = || regions.iter().flat_map(|&region| self.along(region, axis).flatten()).map(|tap| tap.cell);
            cells().min().unwrap_or(0)..cells().max().map_or(0, |last| last + 1)
        })
    }
}

impl Side<'_> {
    /// Appends the weights that a bin's samples give the cells on both sides of them.
    fn sample(&self, bin: usize, taps: &mut Vec<Weighted>) {
        let Self { regions: &Regions { sampling_ratio, aligned, .. }, round, len, .. } = *self;
        let [start, end] = self.corners.map(|corner| round(corner - if aligned { 0.5 } else { 0.0 }));
        let size = round(round(end - start).max(if aligned { f64::NEG_INFINITY } else { 1.0 }) / self.count as f64);
        let (origin, first_tap) = (round(start + round(bin as f64 * size)), taps.len());
        let samples = if sampling_ratio > 0 { sampling_ratio as f64 } else { size.ceil() };
        // Samples that follow the size are more than half a cell apart, so few of them can lie in the image.
        let (first, most) = match sampling_ratio {
            0 => ((((-1.0 - origin) / size * samples).floor() - 2.0).max(0.0), 2 * len + 8),
            _ => (0.0, sampling_ratio),
        };
        for sample in (0..most).map(|step| first + step as f64).take_while(|&sample| sample < samples) {
            let position = round(origin + round(round(round(sample + 0.5) * size) / samples));
            if !(-1.0..=len as f64).contains(&position) {
                continue;
            }
            let position = position.clamp(0.0, (len - 1) as f64);
            let (below, share) = (position as usize, position.fract());
            // A weight of 0 would turn an infinity into NaN. That of a cell past the last is 0 too.
            for (cell, weight) in
                [(below, 1.0 - share), (below + 1, share)].into_iter().filter(|&(_, weight)| weight > 0.0)
            {
                match taps[first_tap..].iter_mut().rev().take(3).find(|tap| tap.cell == cell) {
                    Some(tap) => tap.weight += weight / samples,
                    None => taps.push(Weighted { cell, weight: weight / samples }),
                }
            }
        }
    }

    /// Appends the cells that a bin of the rounded box touches.
    fn cover(&self, bin: usize, taps: &mut Vec<Weighted>) {
        let (round, [start, end]) = (self.round, self.corners.map(f64::round));
        let size = round(round((end - start + 1.0).max(1.0)) / self.count as f64);
        let (first, end) = (round(bin as f64 * size).floor() + start, round((bin + 1) as f64 * size).ceil() + start);
        // These casts saturate.
        taps.extend((first as usize..self.len.min(end as usize)).map(|cell| Weighted { cell, weight: 1.0 }));
    }
}
