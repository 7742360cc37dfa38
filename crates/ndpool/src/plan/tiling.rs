//! Cuts the output into tiles whose cells stay in cache. Tiles never depend on the number of threads, so neither does
//! the order of a sum.

use super::route::product;
use crate::geometry::Axis;
use crate::layout::PerAxis;
use std::ops::Range;

/// The size of tile, in bytes, above which it starts to fall out of the nearest caches.
const COMFORTABLE: f32 = 32768.0;
/// What starting a tile, and a contiguous run of memory in it, costs, as the bytes that could be pooled in that time.
const TILE_COST: f32 = 8192.0;
const RUN_COST: f32 = 256.0;

#[derive(Debug)]
pub(super) struct Tiling {
    /// The windows in a tile along each dim: a power of two, or all.
    pub extents: Vec<usize>,
    /// The tiles along each dim.
    counts: Vec<usize>,
}

impl Tiling {
    /// Tiles for lanes of `size` bytes, with `lanes` of them in a vector.
    pub fn new(axes: &[Axis], size: usize, lanes: usize, turn: usize) -> Self {
        let mut extents: Vec<usize> = axes.iter().map(|axis| axis.count).collect();
        if product(axes.iter().map(|axis| axis.len.max(axis.count))) as f32 * size as f32 > COMFORTABLE {
            extents.fill(1);
            grow(&mut extents, axes, |extents| cost(axes, extents, size, lanes, turn));
        }
        Self { counts: axes.iter().zip(&extents).map(|(axis, &extent)| axis.count.div_ceil(extent)).collect(), extents }
    }

    pub fn len(&self) -> usize {
        self.counts.iter().product()
    }

    /// The windows of a tile. Tiles are numbered in memory order.
    pub fn windows(&self, axes: &[Axis], mut tile: usize) -> PerAxis<Range<usize>> {
        let mut windows: PerAxis<Range<usize>> = axes.iter().map(|axis| 0..axis.count).collect();
        for dim in (0..axes.len()).rev().filter(|&dim| self.counts[dim] > 1) {
            let start = tile % self.counts[dim] * self.extents[dim];
            windows[dim] = start..axes[dim].count.min(start + self.extents[dim]);
            tile /= self.counts[dim];
        }
        windows
    }
}

/// Doubles the extent that helps most, for as long as one does.
fn grow(extents: &mut [usize], axes: &[Axis], cost: impl Fn(&[usize]) -> f32) {
    let mut current = cost(extents);
    loop {
        let mut best = None;
        for dim in (0..axes.len()).rev() {
            let extent = extents[dim];
            if extent < axes[dim].count {
                extents[dim] = axes[dim].count.min(2 * extent);
                let grown = cost(extents);
                if grown < current {
                    (current, best) = (grown, Some((dim, extents[dim])));
                }
                extents[dim] = extent;
            }
        }
        let Some((dim, extent)) = best else { return };
        extents[dim] = extent;
    }
}

/// The time for each cell, relative to an ideal tile's.
fn cost(axes: &[Axis], extents: &[usize], size: usize, lanes: usize, turn: usize) -> f32 {
    let (mut bytes, mut rereading, mut run, mut across) = (size as f32, 1.0, None, 1.0);
    for (dim, (axis, &extent)) in axes.iter().zip(extents).enumerate().rev() {
        let (reach, share) = (axis.max_reach(extent) as f32, extent as f32 / axis.count as f32);
        bytes *= reach.max(extent as f32);
        if axis.sliding().is_some() {
            rereading *= (reach / share / axis.len as f32).max(1.0);
        }
        if extent < axis.count {
            run = run.or(Some(bytes));
        }
        if dim < turn {
            across *= extent as f32;
        }
    }
    let idle_lanes = if turn > 0 { (lanes as f32 / across).max(1.0) + 0.5 * lanes as f32 / across } else { 1.0 };
    let spilling = (bytes / COMFORTABLE).max(1.0).powf(0.15);
    rereading * idle_lanes * spilling * (1.0 + RUN_COST / run.unwrap_or(bytes) + TILE_COST / bytes)
}
