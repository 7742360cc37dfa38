//! Cuts the output into tiles whose cells stay in cache. Tiles never depend on the number of threads, so neither does
//! the order of a sum.

use super::route::{STREAMED, product};
use crate::geometry::{Axis, Rule};
use crate::layout::PerAxis;
use std::ops::Range;

/// The size of tile, in bytes, above which it starts to fall out of the nearest caches.
const COMFORTABLE: f32 = 32768.0;
/// The size above which it and its buffers overflow the second level too.
const CRAMPED: f32 = 262_144.0;
/// What starting a tile, and a contiguous run of memory in it, costs, as the bytes that could be pooled in that time.
const TILE_COST: f32 = 16384.0;
const RUN_COST: f32 = 2048.0;
/// Likewise for listing an adaptive window, which each tile does afresh unless it has them all.
const WINDOW_COST: f32 = 256.0;
/// Tiles should be this many, which is plenty for 64 threads, as far as that leaves each this much work.
const ENOUGH_TILES: f32 = 96.0;
const SHARE_CYCLES: f32 = 40_000.0;

#[derive(Debug)]
pub(crate) struct Tiling {
    /// The windows in a tile along each dim: all, or a power of two unless they slide.
    pub extents: Vec<usize>,
    /// The tiles along each dim.
    counts: Vec<usize>,
}

/// What a sweep's steps ask of its tiles.
pub(super) struct Demands<'a> {
    /// The bytes of a lane, and the lanes of a vector.
    pub size: usize,
    pub lanes: usize,
    pub turn: usize,
    /// The dims that a stencil pools straight from the input, so that cells which tiles share cost little.
    pub read_in_place: &'a [usize],
    /// Whether the first step reads the cells where they are, and leaves few.
    pub thins: bool,
    /// Whether each plane of a tile has its fractional windows selected.
    pub selects: bool,
    /// Whether picks are followed one by one, so that each window which tiles share costs them both in full.
    pub scatters: bool,
    /// The first of the dims that tiles must not cut, if there are any.
    pub whole_from: Option<usize>,
    /// About how long all the steps take on one thread.
    pub cycles: f32,
}

impl Demands<'_> {
    pub fn plain(size: usize, cycles: f32) -> Self {
        Self {
            size,
            lanes: 1,
            turn: 0,
            read_in_place: &[],
            thins: false,
            selects: false,
            scatters: false,
            whole_from: None,
            cycles,
        }
    }
}

impl Tiling {
    pub(super) fn new(axes: &[Axis], demands: &Demands<'_>) -> Self {
        let cost = |extents: &[usize]| cost(axes, extents, demands);
        let grown = Self::searched(axes, demands, |extents| grow(extents, axes, cost));
        // Growing a dim at a time can miss the others, since a dim stops overlapping only once it is whole.
        let whole = Self::searched(axes, demands, |extents| {
            (0..axes.len()).filter(|&dim| axes[dim].overlaps_much()).for_each(|dim| extents[dim] = axes[dim].count);
            grow(extents, axes, cost)
        });
        let all = [Self::contiguous(axes, demands), grown, whole].map(|tiling| tiling.extents);
        let mut extents = all.into_iter().min_by(|a, b| cost(a).total_cmp(&cost(b))).expect("there are three");
        even_out(&mut extents, axes, demands);
        stagger(&mut extents, axes, demands);
        Self::of(axes, extents)
    }

    /// Tiles that are each one stretch of a dense output.
    pub(super) fn contiguous(axes: &[Axis], demands: &Demands<'_>) -> Self {
        Self::searched(axes, demands, |best| {
            let mut extents = best.to_vec();
            while let Some(dim) = (0..axes.len()).rfind(|&dim| extents[dim] < axes[dim].count) {
                extents[dim] = axes[dim].count.min(2 * extents[dim]);
                if cost(axes, &extents, demands) < cost(axes, best, demands) {
                    best.copy_from_slice(&extents);
                }
            }
        })
    }

    /// Tiles of whole planes, for windows that may each have any cell. Cutting between channels is slow, so it is only
    /// done where that `may_have_gaps` and there would else be work for just one thread.
    pub(super) fn planes(axes: &[Axis], demands: &Demands<'_>, may_have_gaps: bool) -> Self {
        /// The least bytes of a run of channels.
        const RUN: usize = 512;
        let whole_from = axes.iter().position(|axis| !axis.is_identity());
        let tiling = Self::contiguous(axes, &Demands { whole_from, ..*demands });
        let cuts = may_have_gaps && tiling.len() == 1 && demands.cycles >= 2.0 * SHARE_CYCLES;
        let mut extents = tiling.extents;
        if let Some(channels) = extents.last_mut().filter(|_| cuts && axes.last().is_some_and(Axis::is_identity)) {
            *channels = (RUN / demands.size).min(*channels);
        }
        Self::of(axes, extents)
    }

    /// One tile if the array is small, and else those that `search` grows from a single window.
    fn searched(axes: &[Axis], demands: &Demands<'_>, search: impl FnOnce(&mut [usize])) -> Self {
        let mut extents: Vec<usize> = axes.iter().map(|axis| axis.count).collect();
        // One thread's work, if it is short, gains more from keeping its tables than from the nearest cache.
        let small = if demands.cycles < SHARE_CYCLES / 3.0 { 4.0 * COMFORTABLE } else { COMFORTABLE };
        if product(axes.iter().map(|axis| axis.len.max(axis.count))) as f32 * demands.size as f32 > small {
            extents[..demands.whole_from.unwrap_or(axes.len())].fill(1);
            search(&mut extents);
        }
        Self::of(axes, extents)
    }

    fn of(axes: &[Axis], extents: Vec<usize>) -> Self {
        Self { counts: axes.iter().zip(&extents).map(|(axis, &extent)| axis.count.div_ceil(extent)).collect(), extents }
    }

    pub fn len(&self) -> usize {
        self.counts.iter().product()
    }

    /// The windows of a tile. Tiles are numbered in memory order.
    pub fn windows(&self, axes: &[Axis], mut tile: usize, windows: &mut PerAxis<Range<usize>>) {
        windows.clear();
        windows.extend(axes.iter().map(|axis| 0..axis.count));
        for dim in (0..axes.len()).rev().filter(|&dim| self.counts[dim] > 1) {
            let start = tile % self.counts[dim] * self.extents[dim];
            windows[dim] = start..axes[dim].count.min(start + self.extents[dim]);
            tile /= self.counts[dim];
        }
    }
}

/// Makes tiles alike along pooled dims, so that they can share tables. Dims that fill vectors keep their round numbers.
fn even_out(extents: &mut [usize], axes: &[Axis], demands: &Demands<'_>) {
    for dim in demands.turn..axes.len().saturating_sub(1) {
        if axes[dim].sliding().is_some() && !axes[dim].is_identity() {
            extents[dim] = axes[dim].count.div_ceil(axes[dim].count.div_ceil(extents[dim]));
        }
    }
}

/// Takes a vector off the rows of a turned tile if they are a power of two apart, and so would share a few cache sets.
fn stagger(extents: &mut [usize], axes: &[Axis], demands: &Demands<'_>) {
    let across = product(extents[..demands.turn].iter().copied());
    let cut =
        (0..demands.turn).rfind(|&dim| (4..axes[dim].count).contains(&extents[dim]) && axes[dim].sliding().is_some());
    if let Some(dim) = cut.filter(|_| across >= 4 * demands.lanes && (across * demands.size).is_multiple_of(256)) {
        extents[dim] -= (demands.lanes * extents[dim] / across).max(1);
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
fn cost(axes: &[Axis], extents: &[usize], demands: &Demands<'_>) -> f32 {
    let (mut bytes, mut run, mut across, mut listing) = (demands.size as f32, None, 1.0, 0.0);
    let (mut rereading, mut share, mut plane, mut scattered) = (1.0, 1.0, 1.0, false);
    for (dim, (axis, &extent)) in axes.iter().zip(extents).enumerate().rev() {
        let (reach, part) = (axis.max_reach(extent) as f32, extent as f32 / axis.count as f32);
        bytes *= reach.max(extent as f32);
        share *= part;
        if matches!(axis.rule, Rule::Sliding(_) | Rule::Transposed(_) | Rule::Anywhere | Rule::Adaptive(_)) {
            let excess =
                (reach / part / axis.len as f32 - 1.0).max(0.0) * (axis.len as f32 / axis.count as f32).min(1.0);
            rereading *= 1.0 + excess * if demands.read_in_place.contains(&dim) { 0.15 } else { 0.7 };
            // Tiles for more threads are not worth several times the work.
            if demands.scatters && matches!(axis.rule, Rule::Transposed(_)) {
                rereading *= excess.max(0.5) + 0.5;
            }
        }
        scattered |= run.is_some() && reach > 1.0;
        if extent < axis.count {
            run = run.or(Some(bytes));
            listing += if matches!(axis.rule, Rule::Adaptive(_)) { WINDOW_COST * extent as f32 } else { 0.0 };
        }
        if !axis.is_identity() {
            plane *= extent as f32;
        }
        if dim < demands.turn {
            across *= extent as f32;
        }
    }
    let vectors = across / demands.lanes as f32;
    let idle_lanes = if demands.turn > 0 { vectors.recip().max(1.0) + 0.5 / vectors } else { 1.0 };
    let kept = if demands.thins { bytes / 4.0 } else { bytes };
    let overflows = [(CRAMPED, 1.15), (2.0 * CRAMPED, 1.4)].map(|(size, cost)| if kept > size { cost } else { 1.0 });
    let spilling = (kept / COMFORTABLE).max(1.0).powf(0.15) * overflows[0] * overflows[1];
    let wanted = (demands.cycles / SHARE_CYCLES).min(ENOUGH_TILES);
    let idle_threads = (1.0 + 0.5 * share) * (share * wanted).max(1.0).powf(0.6);
    // A tile that is one stretch of memory is fetched best.
    let waiting = if scattered { 1.15 } else { 1.0 };
    let selecting = if demands.selects { 1.0 + 300.0 / plane } else { 1.0 };
    // Very short runs are dear in memory, and less so in the cache.
    let all = product(axes.iter().map(|axis| axis.len.max(axis.count)).chain([demands.size]));
    let dearness = if all < STREAMED { 0.25 } else { 0.5 };
    let starting = RUN_COST / run.unwrap_or(bytes);
    let starting = starting.min(0.5 + dearness * (starting - 0.5));
    waiting
        * selecting
        * rereading
        * idle_lanes
        * spilling
        * idle_threads
        * (1.0 + starting + (TILE_COST + listing) / bytes)
}

#[test]
fn a_scatter_follows_few_picks_twice() {
    use crate::geometry::Sliding;
    let sliding = Sliding { kernel: 101, stride: 1, dilation: 1, before: 50, after: 50 };
    for (side, channels) in [(2048, 1), (512, 16)] {
        let back = Axis { len: side, count: side, rule: Rule::Sliding(sliding) }.transposed();
        let axes = [back.clone(), back, Axis::identity(channels)];
        let cycles = super::builder::Program::scatter_cycles(&axes);
        let tiling = Tiling::contiguous(&axes, &Demands { scatters: true, ..Demands::plain(4, cycles) });
        assert!(tiling.extents[0] > 100 && tiling.len() >= 4, "{tiling:?}");
    }
}
