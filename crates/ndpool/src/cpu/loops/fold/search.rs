//! Finds the cheapest stages for some windows: a loop for each dim, their order, and whether to transpose the tile first.

use super::estimates::cells;
use super::stages::{AllTaps, AxisLoop, Offer, Stage, Stages};
use crate::array::PerAxis;
use crate::cpu::loops::stencil::plain::{MAX_TAPS, calling_cycles, joined_cycles, listed_taps, outer_taps};
use crate::cpu::simd::LaneCounts;
use crate::cpu::tile::transpose::Copier;
use crate::cpu::tuning::{Cost, Tuning, cheapest};
use crate::geometry::{Axis, cell_shape, product};
use std::cmp::Reverse;

/// Some windows, and the loops that a reducer has for them.
#[derive(Clone, Copy)]
pub(crate) struct Search<'a> {
    pub axes: &'a [Axis],
    pub tuning: &'a Tuning,
    pub loops: &'a [&'a dyn AxisLoop],
    /// The bytes of a lane.
    pub size: usize,
    pub widths: &'a LaneCounts,
    /// The cells side by side that a loop needs to run at full speed.
    pub lanes: usize,
    /// What a tap costs, relative to one of a maximum.
    pub effort: f32,
    pub copier: &'a Copier,
    pub idempotent: bool,
    /// Whether reading a large array in order is worth more loops.
    pub minds_order: bool,
    /// Whether the first loop must [convert](Stages::can_convert) the cells.
    pub converts: bool,
    /// Whether every loop must be able to count its windows' cells.
    pub counts_cells: bool,
    /// What a tap costs off the [fast path](Traits::has_fast_path), relative to one on it.
    pub care: f32,
    /// What it takes to make results of a vector of totals. The loops whose vectors may be mostly empty count that.
    pub finishing: f32,
}

impl Search<'_> {
    /// The cheapest way to pool a dim, or a few, at a time.
    pub fn separable(&self) -> Stages {
        let pooled = self.pooled();
        let in_order = self.dim_by_dim(0, &pooled);
        let others = self.transposed(&pooled).chain(self.ending_together(&pooled)).chain(self.by_shrinking(&pooled));
        let candidates = [in_order].into_iter().chain(others.filter(|stages| !self.converts || stages.can_convert()));
        cheapest(candidates, |stages| stages.cost).expect("there is a candidate")
    }

    /// The cheapest loop that pools all the dims at once, if one can.
    pub fn all_at_once(&self) -> Option<Stages> {
        let pooled = self.pooled();
        let candidates = [self.dim_by_dim(0, &pooled)].into_iter().chain(self.transposed(&pooled));
        let single = candidates.chain(self.ending_together(&pooled)).filter(|stages| stages.list.len() == 1);
        cheapest(single, |stages| stages.cost)
    }

    fn pooled(&self) -> PerAxis<usize> {
        (0..self.axes.len()).filter(|&dim| !self.axes[dim].is_identity()).collect()
    }

    /// A candidate for each dim that has too few cells inside it: from there on, the outer dims fill the lanes.
    fn transposed(&self, pooled: &[usize]) -> impl Iterator<Item = Stages> {
        let inner = |dim: usize| product(self.axes[dim + 1..].iter().map(|axis| axis.len.min(axis.count)));
        pooled.iter().filter(move |&&dim| dim > 0 && inner(dim) < self.lanes).map(|&dim| self.dim_by_dim(dim, pooled))
    }

    /// A candidate for each number of the innermost dims that one loop can pool together.
    fn ending_together(&self, pooled: &[usize]) -> impl Iterator<Item = Stages> {
        (0..pooled.len()).filter_map(|split| {
            let (before, together) = pooled.split_at(split);
            let outer =
                together[..together.len() - 1].iter().map(|&dim| outer_taps(self.axes, dim).unwrap_or(usize::MAX));
            if product(outer) > MAX_TAPS {
                return None;
            }
            let last = self.single_stage(together, |each| each.innermost(self, together))?;
            let mut stages = self.dim_by_dim(0, before);
            if let Some(&dim) = before.last() {
                stages.cost.cycles += self.handing_on(self.lines(dim + 1) * self.inner(dim) as f32);
            }
            stages.append(last);
            Some(stages)
        })
    }

    /// Where channels fill the vectors of every loop, the dim that shrinks most leaves the others least to do.
    fn by_shrinking(&self, pooled: &[usize]) -> Option<Stages> {
        let channels = self.axes.last().filter(|axis| axis.is_identity() && axis.len >= self.lanes)?;
        let mut sorted: PerAxis<usize> = pooled.iter().copied().collect();
        sorted.sort_by_key(|&dim| Reverse(self.axes[dim].len / self.axes[dim].count));
        let disorder = if channels.len >= self.tuning.memory.page / self.size { 1.0 } else { self.disorder() };
        let stages = (sorted[..] != *pooled).then(|| self.dim_by_dim(0, &sorted))?;
        Some(Stages { cost: stages.cost.times(disorder), ..stages })
    }

    /// The cheapest stencil that sees all the taps of some dims.
    pub fn all_taps(&self, taps: &AllTaps<'_>) -> Stages {
        let mut stages =
            self.single_stage(taps.dims, |each| each.all_taps(self, taps)).expect("a stencil takes any taps");
        stages.transposed_at = taps.transposed_at;
        stages.list[0].transposed = taps.transposed_at > 0;
        stages
    }

    /// A stage of the loop that makes the cheapest offer for `dims`.
    fn single_stage(&self, dims: &[usize], ask: impl Fn(&dyn AxisLoop) -> Option<Offer>) -> Option<Stages> {
        let (stage, cost) = self.cheapest_loop(dims, ask)?;
        let cycles = cost.cycles + calling_cycles(self, stage.listed_and_own().0) + self.starting().cycles;
        Some(Stages { transposed_at: 0, list: vec![stage], cost: Cost { cycles, ..cost } })
    }

    fn cheapest_loop(&self, dims: &[usize], ask: impl Fn(&dyn AxisLoop) -> Option<Offer>) -> Option<(Stage, Cost)> {
        let able = self.loops.iter().filter(|each| !(self.counts_cells && each.traits().cannot_count));
        let offers = able.filter_map(|&each| {
            let Offer { cycles, form } = ask(each)?;
            let care = if each.traits().has_fast_path { 1.0 } else { self.care };
            Some((each, form, self.tuning.cost(each.choice(), care * cycles)))
        });
        let (best, form, cost) = cheapest(offers, |&(.., cost)| cost)?;
        Some((Stage { form, ..Stage::new(best, dims) }, cost))
    }

    /// The cheapest loop for each of `dims`. Those from `transposed_at` on are pooled in a transposed tile, unless that is 0.
    fn dim_by_dim(&self, transposed_at: usize, dims: &[usize]) -> Stages {
        let axes = self.axes;
        // Outer dims fill vectors best, so they are pooled when the tile is at its largest.
        let grows = |&dim: &usize| axes[dim].count > axes[dim].len;
        let shrinking = dims.iter().copied().filter(|dim| !grows(dim));
        let sequence = shrinking.chain(dims.iter().copied().filter(grows).rev());

        let mut stages = Stages { transposed_at, ..Stages::default() };
        let mut shape = cell_shape(axes);
        let mut was_transposed = false;
        let mut last_cost = Cost::default();
        for dim in sequence {
            let transposed = transposed_at > 0 && dim >= transposed_at;
            if transposed != was_transposed {
                stages.cost += self.transposing(&shape, transposed_at, was_transposed);
            }
            let line = self.line(&shape, dim, if transposed { transposed_at } else { 0 });
            let must_convert = self.converts && stages.list.is_empty();
            let ask = |each: &dyn AxisLoop| {
                each.along(self, &line).filter(|_| !must_convert || each.traits().converts).map(Offer::from)
            };
            let (stage, cost) = self.cheapest_loop(&[dim], ask).expect("van Herk's loop takes any line");
            let mut cost = cost.times(self.effort * line.lines as f32) + self.starting();
            cost.cycles += if stages.list.is_empty() { 0.0 } else { self.handing_on(cells(&shape) as f32) };
            shape[dim] = axes[dim].count;
            let last =
                stages.list.last_mut().filter(|last| (last.choice, last.transposed) == (stage.choice, transposed));
            let joined = last.and_then(|last| Some((self.joined(last, dim, &shape, transposed_at)?, last)));
            match joined.filter(|(joined, _)| *joined < last_cost.cycles + cost.cycles) {
                Some((cycles, last)) => {
                    last.dims.push(dim);
                    stages.cost.cycles += cycles - last_cost.cycles;
                    last_cost.cycles = cycles;
                }
                None => {
                    stages.list.push(Stage { transposed, ..stage });
                    stages.cost += cost;
                    last_cost = cost;
                }
            }
            was_transposed = transposed;
        }
        if was_transposed {
            stages.cost += self.transposing(&shape, transposed_at, true);
        }
        stages
    }

    /// The cycles of one stencil that pools `dim` together with the dims of `stage`, into results of this shape.
    fn joined(&self, stage: &Stage, dim: usize, shape: &[usize], transposed_at: usize) -> Option<f32> {
        let dims: PerAxis<usize> = stage.dims.iter().copied().chain([dim]).collect();
        let taps = product(dims.iter().filter_map(|&dim| listed_taps(self.axes, &self.axes[dim])));
        let line = self.line(shape, *dims.iter().max()?, if stage.transposed { transposed_at } else { 0 });
        let can_join = stage.traits.joins_dims && taps <= MAX_TAPS;
        can_join.then(|| self.effort * joined_cycles(self, &dims, &line) + self.starting().cycles)
    }
}
