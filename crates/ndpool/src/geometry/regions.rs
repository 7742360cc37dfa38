//! The bins of regions. Interpolating and then averaging is separable, so a bin is a short list of weights for each axis.
//!
//! Coordinates are worked out step by step as torchvision does, since rounding decides which cells a bin has.

use super::dims::product;
use super::table::{WeightedCell, WindowTable};
use crate::array::{Result, make_room, require, reserve};
use crate::op::Regions;
use std::ops::Range;

/// Images of fewer pooled axes get axes of one cell in front.
pub(crate) const REGION_AXES: usize = 3;

/// A range of cells along each axis.
pub(crate) type Bounds = [Range<usize>; REGION_AXES];

/// The taps that are always worth keeping in one table. Beyond them, it is no larger than the result.
const FEW_TAPS: usize = 1 << 19;
/// About what it takes to place a sample, or to list a tap.
const SAMPLE_CYCLES: usize = 32;

/// The boxes of a call, which have been checked.
pub(crate) struct Boxes<'a> {
    regions: &'a Regions,
    rows: &'a [f64],
    dims: usize,
    /// Rounds to the float that coordinates are worked in.
    round: fn(f64) -> f64,
    /// For each box: its image, and the smallest range of each axis that holds its taps.
    pub images: Vec<usize>,
    pub bounds: Vec<Bounds>,
    /// The bins of the first `listed` boxes. Those of the rest would take too much memory, and are made when needed.
    pub bins: RegionBins,
    listed: usize,
    /// The most taps of any of the rest.
    most_taps: usize,
}

/// The taps of every bin of some boxes. Each names a cell of its axis, whatever the boxes hold.
pub(crate) struct RegionBins {
    /// The cells and the bins along each axis.
    pub lens: [usize; REGION_AXES],
    pub counts: [usize; REGION_AXES],
    /// A window for each bin along each axis, by box and then by axis. The taps of a maximum weigh 1.
    table: WindowTable,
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

impl<'a> Boxes<'a> {
    /// The shapes have been checked, and `rows` is row-major. Coordinates are `f32`s unless they are `double`.
    /// `spend` is told about how many cycles each piece of work takes.
    pub fn new(
        regions: &'a Regions,
        [input, output]: [&[usize]; 2],
        rows: &'a [f64],
        double: bool,
        spend: &mut dyn FnMut(usize),
    ) -> Result<Self> {
        let dims = input.len() - 2;
        let padded = |shape: &[usize]| {
            std::array::from_fn(|axis| if axis + dims < REGION_AXES { 1 } else { shape[axis + dims - 1] })
        };
        let mut boxes = Self {
            regions,
            rows,
            dims,
            round: if double { |value| value } else { |value| f64::from(value as f32) },
            images: reserve(output[0])?,
            bounds: reserve(output[0])?,
            bins: RegionBins { lens: padded(input), counts: padded(output), table: WindowTable::default() },
            listed: 0,
            most_taps: 0,
        };
        for (number, row) in rows.chunks_exact(1 + 2 * dims).enumerate() {
            let image = row[0];
            let images = input[0];
            let names_one = image >= 0.0 && image < images as f64 && image.fract() == 0.0;
            require!(
                names_one,
                "row {number} of boxes names image {image}, but the input has {images}, numbered from 0"
            );
            require!(row.iter().all(|value| value.is_finite()), "row {number} of boxes is {row:?}, but must be finite");
            boxes.images.push(image as usize);
        }
        if !output.contains(&0) {
            boxes.measure(FEW_TAPS.max(product(output.iter().copied()) / size_of::<WeightedCell>()), spend)?;
        }
        Ok(boxes)
    }

    /// Finds the bounds of all boxes, and keeps the bins of the first, up to so many taps.
    fn measure(&mut self, most_taps: usize, spend: &mut dyn FnMut(usize)) -> Result<()> {
        let mut bins = self.spare_bins()?;
        bins.table.make_room(self.images.len().saturating_mul(bins.first_bin(1, 0)), 0)?;
        for region in 0..self.images.len() {
            self.add(region, &mut bins, spend)?;
            self.bounds.push(bins.bounds(self.listed));
            let [first, end] = [self.listed, self.listed + 1].map(|region| bins.first_bin(region, 0));
            if region == self.listed && bins.table.taps_before(end) <= most_taps {
                self.listed += 1;
            } else {
                self.most_taps = self.most_taps.max(bins.table.taps_before(end) - bins.table.taps_before(first));
                bins.table.truncate(first);
            }
        }
        self.bins = bins;
        Ok(())
    }

    /// Room for the bins of any one box that is not listed.
    pub fn spare_bins(&self) -> Result<RegionBins> {
        let bins = if self.listed < self.bounds.len() { self.bins.counts.iter().sum() } else { 0 };
        let mut table = WindowTable::default();
        table.make_room(bins, self.most_taps)?;
        Ok(RegionBins { table, ..self.bins })
    }

    /// The table that has a box's bins, and the box's number in it.
    pub fn bins_of<'b>(
        &'b self,
        region: usize,
        spare: &'b mut RegionBins,
        spend: &mut dyn FnMut(usize),
    ) -> (&'b RegionBins, usize) {
        if region < self.listed {
            return (&self.bins, region);
        }
        spare.table.truncate(0);
        self.add(region, spare, spend).expect("spare bins have room for any box");
        (spare, 0)
    }

    /// Appends a box's bins.
    fn add(&self, region: usize, bins: &mut RegionBins, spend: &mut dyn FnMut(usize)) -> Result<()> {
        let Self { regions, round, dims, .. } = *self;
        let row = &self.rows[region * (1 + 2 * dims)..];
        for axis in 0..REGION_AXES {
            let column = REGION_AXES - axis;
            if column > dims {
                bins.table.push_taps(|taps| push(taps, 0, 1.0))?;
                continue;
            }
            let corners =
                [column, column + dims].map(|column| round(round(row[column]) * round(regions.spatial_scale)));
            let side = Side { regions, round, corners, len: bins.lens[axis], count: bins.counts[axis] };
            for bin in 0..side.count {
                bins.table.push_taps(|taps| {
                    let before = taps.len();
                    if regions.interpolates { side.sample(bin, taps) } else { side.cover(bin, taps) }?;
                    spend((1 + taps.len() - before + regions.sampling_ratio) * SAMPLE_CYCLES);
                    Ok(())
                })?;
            }
        }
        Ok(())
    }
}

#[inline]
fn push(taps: &mut Vec<WeightedCell>, cell: usize, weight: f64) -> Result<()> {
    if taps.len() == taps.capacity() {
        make_room(taps, 2 * taps.len() + 64)?;
    }
    taps.push(WeightedCell { cell, weight });
    Ok(())
}

impl RegionBins {
    fn first_bin(&self, region: usize, axis: usize) -> usize {
        region * self.counts.iter().sum::<usize>() + self.counts[..axis].iter().sum::<usize>()
    }

    /// The taps of each bin of a box along one axis.
    #[inline(always)]
    pub fn along(&self, region: usize, axis: usize) -> impl Iterator<Item = &[WeightedCell]> + Clone {
        let first = self.first_bin(region, axis);
        self.table.taps(first..first + self.counts[axis])
    }

    /// The smallest range of each axis that holds the taps of a box.
    pub fn bounds(&self, region: usize) -> Bounds {
        std::array::from_fn(|axis| self.table.bounds(self.first_bin(region, axis)..self.first_bin(region, axis + 1)))
    }
}

impl Side<'_> {
    /// Appends the weights that a bin's samples give the cells on both sides of them.
    fn sample(&self, bin: usize, taps: &mut Vec<WeightedCell>) -> Result<()> {
        let Self { regions: &Regions { sampling_ratio, aligned, .. }, round, len, .. } = *self;
        let [start, end] = self.corners.map(|corner| round(corner - if aligned { 0.5 } else { 0.0 }));
        let size = round(round(end - start).max(if aligned { f64::NEG_INFINITY } else { 1.0 }) / self.count as f64);
        let origin = round(start + round(bin as f64 * size));
        let first_tap = taps.len();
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
            let below = position as usize;
            let share = position.fract();
            // A weight of 0 would turn an infinity into NaN. That of a cell past the last is 0 too.
            for (cell, weight) in
                [(below, 1.0 - share), (below + 1, share)].into_iter().filter(|&(_, weight)| weight > 0.0)
            {
                match taps[first_tap..].iter_mut().rev().take(3).find(|tap| tap.cell == cell) {
                    Some(tap) => tap.weight += weight / samples,
                    None => push(taps, cell, weight / samples)?,
                }
            }
        }
        Ok(())
    }

    /// Appends the cells that a bin of the rounded box touches.
    fn cover(&self, bin: usize, taps: &mut Vec<WeightedCell>) -> Result<()> {
        let (round, [start, end]) = (self.round, self.corners.map(f64::round));
        let size = round(round((end - start + 1.0).max(1.0)) / self.count as f64);
        let first = round(bin as f64 * size).floor() + start;
        let end = round((bin + 1) as f64 * size).ceil() + start;
        // These casts saturate.
        (first as usize..self.len.min(end as usize)).try_for_each(|cell| push(taps, cell, 1.0))
    }
}
