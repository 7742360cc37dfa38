//! Cuts the windows of a pass into tiles whose cells stay in cache.
//!
//! Tiles never depend on the number of threads, so neither does the order of a sum. Their size is a compromise between
//! the cache, the halo that neighbours both read, and having one for each of many threads.

use super::Scheduler;
use super::writer::Writer;
use crate::cpu::tile::pass::Tiling;
use crate::cpu::tuning::{Choice, TileTuning, Tuning};
use crate::geometry::{Axis, Rule, product, window_shape};

/// Keeps the rows of a transposed tile from being a power of two apart, where they would share a few cache sets.
pub(crate) const STAGGER: Choice = Choice("Stagger");

/// What a pass's steps ask of its tiles.
pub(crate) struct Demands<'a> {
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
    /// The loops that pool a tile one after another.
    pub stages: usize,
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
            stages: 1,
            cycles,
        }
    }
}

impl<'a> Scheduler<'a> {
    /// Starts a pass, on the best tiles for these demands.
    pub(crate) fn writer(&self, axes: &[Axis], demands: &Demands<'_>) -> Writer<'a> {
        let tiler = Tiler { axes, demands, tuning: self.tuning };
        let mut extents = tiler.best_extents();
        if let Some((dim, grain)) = demands.grain {
            extents[dim] = extents[dim].next_multiple_of(grain).min(axes[dim].count);
        }
        let staggers = self.tuning.allows(STAGGER) && tiler.stagger(&mut extents);
        let mut writer = Writer::new(axes.to_vec(), Tiling::new(axes, extents), demands.cycles, self);
        writer.is_sequential = demands.is_sequential;
        writer.pass.rules.extend(staggers.then_some(STAGGER));
        writer
    }
}

/// Searches for tiles.
pub(crate) struct Tiler<'a> {
    pub axes: &'a [Axis],
    pub demands: &'a Demands<'a>,
    pub tuning: &'a Tuning,
}

impl Tiler<'_> {
    fn best_extents(&self) -> Vec<usize> {
        let axes = self.axes;
        let grown = self.searched(|extents| grow(axes, extents, |extents| self.cost(extents)));
        // Growing a dim at a time can miss better tiles, since a dim loses its halo only once it is whole.
        let whole = self.searched(|extents| {
            (0..axes.len()).filter(|&dim| axes[dim].overlaps_much()).for_each(|dim| extents[dim] = axes[dim].count);
            grow(axes, extents, |extents| self.cost(extents))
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
    ///
    /// A tile that is cut so keeps `run` bytes of channels.
    pub fn planes(&self, may_have_gaps: bool, run: usize) -> Tiling {
        let Self { axes, demands, tuning } = *self;
        let whole_from = axes.iter().position(|axis| !axis.is_identity());
        let tiling = Tiler { demands: &Demands { whole_from, ..*demands }, ..*self }.contiguous();
        let cuts = may_have_gaps && tiling.len() == 1 && demands.cycles >= 2.0 * tuning.tiles.cycles_per_tile;
        let mut extents = tiling.extents;
        if let Some(channels) = extents.last_mut().filter(|_| cuts && axes.last().is_some_and(Axis::is_identity)) {
            *channels = (run / demands.size).min(*channels);
        }
        Tiling::new(axes, extents)
    }

    /// One tile if the array is small, and else those that `search` grows from a single window.
    fn searched(&self, search: impl FnOnce(&mut [usize])) -> Vec<usize> {
        let mut extents = window_shape(self.axes);
        let TileTuning { single_tile, single_tile_cycles, comfortable, .. } = self.tuning.tiles;
        let small = if self.demands.cycles < single_tile_cycles { single_tile } else { comfortable };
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
        let &Demands { transposed_at, lanes, size, .. } = self.demands;
        let TileTuning { staggered_vectors: vectors, staggered_pitch: pitch, .. } = self.tuning.tiles;
        let row = product(extents[..transposed_at].iter().copied());
        let can_cut = |&dim: &usize| {
            (vectors..self.axes[dim].count).contains(&extents[dim]) && self.axes[dim].sliding().is_some()
        };
        let cut =
            (0..transposed_at).rfind(can_cut).filter(|_| row >= vectors * lanes && (row * size).is_multiple_of(pitch));
        cut.map(|dim| extents[dim] -= (lanes * extents[dim] / row).max(1)).is_some()
    }

    /// The time for each cell, relative to an ideal tile's: a product of penalties.
    fn cost(&self, extents: &[usize]) -> f32 {
        let demands = self.demands;
        let tuning = &self.tuning.tiles;
        // `run` is the bytes of a contiguous stretch, `share` the tile's part of all windows, and `row` the cells that a
        // transposed tile has side by side.
        let mut bytes = demands.size as f32;
        let mut run = None;
        let mut row = 1.0;
        let mut listing = [0.0; 2];
        let mut rereading = 1.0;
        let mut share = 1.0;
        let mut plane = 1.0;
        let mut scattered = false;
        for (dim, (axis, &extent)) in self.axes.iter().zip(extents).enumerate().rev() {
            let cells = axis.usual_cells_with_halo(extent);
            let part = extent as f32 / axis.count as f32;
            bytes *= cells.max(extent as f32);
            share *= part;
            let has_halo = match axis.rule {
                Rule::Sliding(_) | Rule::Backward(_) | Rule::Anywhere | Rule::Adaptive(_) => true,
                Rule::Table(_) => axis.overlaps_much(),
                Rule::Pieces(..) | Rule::Part(..) => false,
            };
            if has_halo {
                let halo =
                    (cells / part / axis.len as f32 - 1.0).max(0.0) * (axis.len as f32 / axis.count as f32).min(1.0);
                rereading *= 1.0
                    + halo
                        * if demands.read_in_place.contains(&dim) { tuning.halo_in_place } else { tuning.halo_copied };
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
        let kept = if demands.thins { bytes * tuning.thinned_share } else { bytes };
        let crowded = if kept > tuning.crowded { tuning.crowded_penalty } else { 1.0 };
        let overflowing = if kept > tuning.overflowing { tuning.overflowing_penalty } else { 1.0 };
        let spilling = (kept / tuning.comfortable).max(1.0).powf(tuning.spill_exponent) * crowded * overflowing;
        let wanted = (demands.cycles / tuning.cycles_per_tile).min(tuning.enough_tiles);
        let idle_threads =
            (1.0 + tuning.last_tile_wait * share) * (share * wanted).max(1.0).powf(tuning.shortfall_exponent);
        let waiting = if scattered { tuning.scattered } else { 1.0 };
        let fractional = if demands.fractional { 1.0 + tuning.fractional_plane_cost / plane } else { 1.0 };
        let counted = if self.array_bytes() < self.tuning.memory.streamed {
            tuning.short_runs_in_cache
        } else {
            tuning.short_runs_in_memory
        };
        let runs = tuning.run_cost / run.unwrap_or(bytes);
        let runs = runs.min(tuning.short_runs_from + counted * (runs - tuning.short_runs_from));
        let starting = tuning.tile_cost + tuning.stage_cost * demands.stages.saturating_sub(1) as f32;
        waiting
            * fractional
            * rereading
            * idle_lanes
            * spilling
            * idle_threads
            * (1.0 + runs + (starting + listing) / bytes)
    }
}

/// Doubles the extent that helps most, for as long as one does.
pub(crate) fn grow(axes: &[Axis], extents: &mut [usize], cost: impl Fn(&[usize]) -> f32) {
    let mut current = cost(extents);
    loop {
        let mut best = None;
        for (dim, axis) in axes.iter().enumerate().rev() {
            let extent = extents[dim];
            if extent < axis.count {
                extents[dim] = axis.count.min(2 * extent);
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

#[test]
fn a_scatter_follows_few_indices_twice() {
    use crate::geometry::cell_shape;
    let sliding = crate::geometry::Sliding { kernel: 101, stride: 1, dilation: 1, before: 50, after: 50 };
    let tuning = &Tuning::default();
    for (side, channels) in [(2048, 1), (512, 16)] {
        let back = Axis { len: side, count: side, rule: Rule::Sliding(sliding) }.backward();
        let axes = &[back.clone(), back, Axis::identity(channels)];
        let cycles = 6.0 * product(cell_shape(axes)) as f32;
        let tiling =
            Tiler { axes, demands: &Demands { scatters: true, ..Demands::plain(4, cycles) }, tuning }.contiguous();
        assert!(tiling.extents[0] > 100 && tiling.len() >= 4, "{tiling:?}");
    }
}
