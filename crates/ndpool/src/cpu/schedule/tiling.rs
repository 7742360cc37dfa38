//! Cuts the windows of a pass into tiles whose cells stay in cache.
//!
//! Tiles never depend on the number of threads, so neither does the order of a sum. Their size is a compromise between
//! the cache, the halo that neighbours both read, and having one for each of many threads.

use super::Scheduler;
use super::loops::{Algorithm, Schedule, Stage};
use super::maps::Sinks;
use super::writer::Writer;
use crate::array::PerAxis;
use crate::cpu::tuning::{Choice, TileTuning, Tuning};
use crate::geometry::{Axis, Rule, product, window_shape};
use std::ops::Range;

#[derive(Debug)]
pub(crate) struct Tiling {
    /// The windows in a tile along each dim: all, or a power of two unless they slide.
    pub extents: Vec<usize>,
    /// The tiles along each dim.
    counts: Vec<usize>,
}

impl Tiling {
    fn new(axes: &[Axis], extents: Vec<usize>) -> Self {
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

/// What a pass's steps ask of its tiles.
pub(super) struct Demands<'a> {
    /// The bytes of a lane, and the lanes of a vector.
    pub size: usize,
    pub lanes: usize,
    pub transposed_at: usize,
    /// The dims that a stencil pools straight from the input, so that their halo costs little.
    pub read_in_place: &'a [usize],
    /// Whether the first step reads the cells where they are, and leaves few.
    pub thins: bool,
    /// As [`Writer::is_sequential`].
    pub is_sequential: bool,
    /// Whether each plane of a tile has its fractional windows listed.
    pub fractional: bool,
    /// Whether indices are followed one by one, so that the halo costs as much as the tile's own cells.
    pub scatters: bool,
    /// The first of the dims that tiles must not cut, if there are any.
    pub whole_from: Option<usize>,
    /// A dim along which a loop takes this many windows at a time, if there is one.
    pub grain: Option<(usize, usize)>,
    /// About how long all the steps take on one thread.
    pub cycles: f32,
}

impl Demands<'_> {
    pub fn plain(size: usize, cycles: f32) -> Self {
        Self {
            size,
            lanes: 1,
            transposed_at: 0,
            read_in_place: &[],
            thins: false,
            is_sequential: false,
            fractional: false,
            scatters: false,
            whole_from: None,
            grain: None,
            cycles,
        }
    }
}

impl<'a> Scheduler<'a> {
    /// The demands of a schedule, which reads its cells `in_place` or else from a buffer.
    pub(super) fn demands<'b>(
        &self,
        axes: &[Axis],
        schedule: &'b Schedule,
        in_place: bool,
        size: usize,
        lanes: usize,
        sinks: &Sinks,
    ) -> Demands<'b> {
        let shrinking = |stage: &Stage| {
            stage.dims.iter().map(|&dim| axes[dim].len as f32 / axes[dim].count as f32).product::<f32>()
        };
        // A tile that is prefetched has to wait in the cache, however soon it is thinned.
        let thins = in_place
            && product(axes.iter().map(|axis| axis.len).chain([size])) < self.tuning.memory.streamed
            && schedule
                .stages
                .first()
                .is_some_and(|stage| !stage.transposed && shrinking(stage) >= self.tuning.tiles.thinning.0);
        Demands {
            lanes,
            transposed_at: schedule.transposed_at,
            read_in_place: if in_place { schedule.read_in_place() } else { &[] },
            thins,
            is_sequential: matches!(schedule.stages[..], [Stage { algorithm: Algorithm::VanHerkAlong, .. }]),
            fractional: sinks.fractional.is_some(),
            whole_from: schedule.whole_from(),
            ..Demands::plain(size, schedule.cycles)
        }
    }

    /// Starts a pass, on the best tiles for these demands.
    pub(super) fn writer(&self, axes: &[Axis], demands: &Demands<'_>) -> Writer<'a> {
        let tiler = Tiler { axes, demands, tuning: self.tuning };
        let mut extents = tiler.best_extents();
        if let Some((dim, grain)) = demands.grain {
            extents[dim] = extents[dim].next_multiple_of(grain).min(axes[dim].count);
        }
        let staggers = self.tuning.allows(Choice::Stagger) && tiler.stagger(&mut extents);
        let mut writer = Writer::new(axes.to_vec(), Tiling::new(axes, extents), demands.cycles, self.isa, self.tuning);
        writer.is_sequential = demands.is_sequential;
        writer.pass.rules.extend(staggers.then_some(Choice::Stagger));
        writer
    }
}

/// Searches for tiles.
pub(super) struct Tiler<'a> {
    pub axes: &'a [Axis],
    pub demands: &'a Demands<'a>,
    pub tuning: &'a Tuning,
}

impl Tiler<'_> {
    fn best_extents(&self) -> Vec<usize> {
        let axes = self.axes;
        let grown = self.searched(|extents| self.grow(extents));
        // Growing a dim at a time can miss better tiles, since a dim loses its halo only once it is whole.
        let whole = self.searched(|extents| {
            (0..axes.len()).filter(|&dim| axes[dim].overlaps_much()).for_each(|dim| extents[dim] = axes[dim].count);
            self.grow(extents)
        });
        let all = [self.contiguous().extents, grown, whole];
        let mut extents =
            all.into_iter().min_by(|a, b| self.cost(a).total_cmp(&self.cost(b))).expect("there are three");
        // Tiles of one size along a pooled dim can share tables. Dims that fill vectors keep their round numbers.
        for dim in self.demands.transposed_at..axes.len().saturating_sub(1) {
            if axes[dim].sliding().is_some() && !axes[dim].is_identity() {
                extents[dim] = axes[dim].count.div_ceil(axes[dim].count.div_ceil(extents[dim]));
            }
        }
        extents
    }

    /// Tiles that are each one stretch of a dense output.
    pub fn contiguous(&self) -> Tiling {
        let axes = self.axes;
        let extents = self.searched(|best| {
            let mut extents = best.to_vec();
            while let Some(dim) = (0..axes.len()).rfind(|&dim| extents[dim] < axes[dim].count) {
                extents[dim] = axes[dim].count.min(2 * extents[dim]);
                if self.cost(&extents) < self.cost(best) {
                    best.copy_from_slice(&extents);
                }
            }
        });
        Tiling::new(axes, extents)
    }

    /// Tiles of whole planes, for windows that may each have any cell. Cutting between channels is slow, so it is only
    /// done where the tiles `may_have_gaps`, and there would otherwise be work for just one thread.
    pub fn planes(&self, may_have_gaps: bool) -> Tiling {
        let Self { axes, demands, tuning } = *self;
        let whole_from = axes.iter().position(|axis| !axis.is_identity());
        let tiling = Tiler { demands: &Demands { whole_from, ..*demands }, ..*self }.contiguous();
        let cuts = may_have_gaps && tiling.len() == 1 && demands.cycles >= 2.0 * tuning.tiles.cycles_per_tile;
        let mut extents = tiling.extents;
        if let Some(channels) = extents.last_mut().filter(|_| cuts && axes.last().is_some_and(Axis::is_identity)) {
            *channels = (tuning.tiles.scatter_run / demands.size).min(*channels);
        }
        Tiling::new(axes, extents)
    }

    /// One tile if the array is small, and else those that `search` grows from a single window.
    fn searched(&self, search: impl FnOnce(&mut [usize])) -> Vec<usize> {
        let (mut extents, TileTuning { single_tile, comfortable, .. }) = (window_shape(self.axes), &self.tuning.tiles);
        let small = if self.demands.cycles < single_tile.1 { single_tile.0 } else { *comfortable };
        if self.array_bytes() as f32 > small {
            extents[..self.demands.whole_from.unwrap_or(self.axes.len())].fill(1);
            if let Some((dim, grain)) = self.demands.grain {
                extents[dim] = grain.min(self.axes[dim].count);
            }
            search(&mut extents);
        }
        extents
    }

    fn array_bytes(&self) -> usize {
        product(self.axes.iter().map(|axis| axis.len.max(axis.count)).chain([self.demands.size]))
    }

    /// Takes a vector off the rows of a transposed tile if they are a power of two apart. Returns whether it did.
    fn stagger(&self, extents: &mut [usize]) -> bool {
        let (&Demands { transposed_at, lanes, size, .. }, (vectors, pitch)) = (self.demands, self.tuning.tiles.stagger);
        let row = product(extents[..transposed_at].iter().copied());
        let can_cut = |&dim: &usize| {
            (vectors..self.axes[dim].count).contains(&extents[dim]) && self.axes[dim].sliding().is_some()
        };
        let cut =
            (0..transposed_at).rfind(can_cut).filter(|_| row >= vectors * lanes && (row * size).is_multiple_of(pitch));
        cut.map(|dim| extents[dim] -= (lanes * extents[dim] / row).max(1)).is_some()
    }

    /// Doubles the extent that helps most, for as long as one does.
    fn grow(&self, extents: &mut [usize]) {
        let mut current = self.cost(extents);
        loop {
            let mut best = None;
            for (dim, axis) in self.axes.iter().enumerate().rev() {
                let extent = extents[dim];
                if extent < axis.count {
                    extents[dim] = axis.count.min(2 * extent);
                    let grown = self.cost(extents);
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

    /// The time for each cell, relative to an ideal tile's: a product of penalties.
    fn cost(&self, extents: &[usize]) -> f32 {
        let (demands, tuning) = (self.demands, &self.tuning.tiles);
        // `run` is the bytes of a contiguous stretch, `share` the tile's part of all windows, and `row` the cells that a
        // transposed tile has side by side.
        let (mut bytes, mut run, mut row, mut listing) = (demands.size as f32, None, 1.0, [0.0; 2]);
        let (mut rereading, mut share, mut plane, mut scattered) = (1.0, 1.0, 1.0, false);
        for (dim, (axis, &extent)) in self.axes.iter().zip(extents).enumerate().rev() {
            let (cells, part) = (axis.max_cells_with_halo(extent) as f32, extent as f32 / axis.count as f32);
            bytes *= cells.max(extent as f32);
            share *= part;
            if matches!(axis.rule, Rule::Sliding(_) | Rule::Backward(_) | Rule::Anywhere | Rule::Adaptive(_)) {
                let halo =
                    (cells / part / axis.len as f32 - 1.0).max(0.0) * (axis.len as f32 / axis.count as f32).min(1.0);
                rereading *= 1.0
                    + halo * if demands.read_in_place.contains(&dim) { tuning.halo_cost.0 } else { tuning.halo_cost.1 };
                if demands.scatters && matches!(axis.rule, Rule::Backward(_)) {
                    rereading *= 1.0 + (halo - tuning.free_scatter_halo).max(0.0);
                }
            }
            scattered |= run.is_some() && cells > 1.0;
            if extent < axis.count {
                run = run.or(Some(bytes));
            }
            if matches!(axis.rule, Rule::Adaptive(_)) {
                listing[usize::from(extent == axis.count)] += tuning.window_cost * extent as f32;
            }
            if !axis.is_identity() {
                plane *= extent as f32;
            }
            if dim < demands.transposed_at {
                row *= extent as f32;
            }
        }
        // The list of a whole dim serves all tiles.
        let listing = listing[0] + listing[1] * share;
        let vectors = row / demands.lanes as f32;
        // Such a loop is too slow to run on short rows.
        let run_lanes = extents[extents.len() - 1] as f32 / demands.lanes as f32;
        let idle_lanes = if demands.grain.is_some() && demands.transposed_at == 0 {
            run_lanes.ceil() / run_lanes
        } else if demands.transposed_at > 0 {
            vectors.recip().max(1.0) + tuning.transposed_row_cost / vectors
        } else {
            1.0
        };
        let kept = if demands.thins { bytes * tuning.thinning.1 } else { bytes };
        let spills = tuning.spills.map(|(size, penalty)| if kept > size { penalty } else { 1.0 });
        let spilling = (kept / tuning.comfortable).max(1.0).powf(tuning.spill_exponent) * spills[0] * spills[1];
        let wanted = (demands.cycles / tuning.cycles_per_tile).min(tuning.enough_tiles);
        let idle_threads =
            (1.0 + tuning.last_tile_wait * share) * (share * wanted).max(1.0).powf(tuning.shortfall_exponent);
        let waiting = if scattered { tuning.scattered } else { 1.0 };
        let fractional = if demands.fractional { 1.0 + tuning.fractional_plane_cost / plane } else { 1.0 };
        let counted = if self.array_bytes() < self.tuning.memory.streamed {
            tuning.short_runs_share.0
        } else {
            tuning.short_runs_share.1
        };
        let runs = tuning.run_cost / run.unwrap_or(bytes);
        let runs = runs.min(tuning.short_runs_from + counted * (runs - tuning.short_runs_from));
        waiting
            * fractional
            * rereading
            * idle_lanes
            * spilling
            * idle_threads
            * (1.0 + runs + (tuning.tile_cost + listing) / bytes)
    }
}

#[test]
fn a_scatter_follows_few_indices_twice() {
    use crate::geometry::cell_shape;
    let (sliding, tuning) =
        (crate::geometry::Sliding { kernel: 101, stride: 1, dilation: 1, before: 50, after: 50 }, &Tuning::default());
    for (side, channels) in [(2048, 1), (512, 16)] {
        let back = Axis { len: side, count: side, rule: Rule::Sliding(sliding) }.backward();
        let axes = &[back.clone(), back, Axis::identity(channels)];
        let cycles = tuning.costs.scatter * product(cell_shape(axes)) as f32;
        let tiling =
            Tiler { axes, demands: &Demands { scatters: true, ..Demands::plain(4, cycles) }, tuning }.contiguous();
        assert!(tiling.extents[0] > 100 && tiling.len() >= 4, "{tiling:?}");
    }
}
