//! Stencils that also do the work of the maps before and after a fold.

pub(crate) mod byte_mean;
pub(crate) mod half_max;
pub(crate) mod half_mean;
pub(crate) mod mean;
pub(crate) mod narrow_sum;
pub(crate) mod norm;

use super::fold::reducer::Reducer;
use super::fold::search::Search;
use super::fold::stages::{Stage, Stages};
use super::stencil::Stencils;
use super::stencil::step::Constant;
use crate::cpu::reducers::folding::{Combine, Folding};
use crate::cpu::schedule::Scheduler;
use crate::cpu::schedule::maps::Substitute;
use crate::cpu::simd::Isa;
use crate::cpu::tile::location::Location;
use crate::cpu::tuning::{Choice, cheapest};
use crate::ir::{Expr, Pass};

/// A stencil that takes the place of a monoid and of the maps around it.
pub(crate) struct Fused {
    rule: Choice,
    stencils: Stencils,
    constant: Constant,
    /// The monoid alone.
    monoid: Reducer,
    /// Whether the monoid may pool other dims first.
    follows: bool,
    overhead: Overhead,
}

/// What a fused stencil takes, beside the stencil of its monoid.
#[derive(Clone, Copy)]
pub(crate) struct Overhead {
    /// The factor on all its cycles.
    pub factor: f32,
    /// As [`Search::care`].
    pub care: f32,
    /// As [`Search::finishing`].
    pub finishing: f32,
}

impl Fused {
    pub fn new<F: Folding, M: Combine<Lane = F::Lane>>(
        rule: Choice,
        isa: Isa,
        constant: Constant,
        overhead: Overhead,
    ) -> Self {
        let follows = !F::ENTERS && matches!(constant, Constant::Bits(_));
        Self {
            rule,
            stencils: Stencils::folding::<F>(isa),
            constant,
            monoid: Reducer::new::<M>(isa),
            follows,
            overhead,
        }
    }

    fn counts_cells(&self) -> bool {
        matches!(self.constant, Constant::Cells)
    }

    /// Whether it can be the last of some stages.
    fn can_end(&self, stages: &Stages) -> bool {
        let [before @ .., Stage { traits, .. }] = &stages.list[..] else { return false };
        !traits.is_scan && (self.follows || before.is_empty()) && !(self.counts_cells() && traits.cannot_count)
    }
}

impl Scheduler<'_> {
    /// Pools with a fused stencil, if that can be the last loop of one pass.
    pub fn fused(&mut self, pass: &Pass, cells: &Expr, fused: &Fused, substitute: Substitute<'_>) -> Option<()> {
        let axes = &pass.axes;
        let monoid = &fused.monoid;
        let in_place = cells.is_in_place();
        let Overhead { factor, care, finishing } = fused.overhead;
        let search = |minds_order: bool, find: fn(&Search<'_>) -> Option<Stages>| {
            self.search(axes, monoid, |search| {
                find(&Search { minds_order, counts_cells: fused.counts_cells(), care, finishing, ..*search })
            })
        };
        let in_stages = search(true, |search| Some(search.separable()));
        let in_stages = in_stages.filter(|_| self.fits_a_tile(axes, monoid.size, !in_place));
        // One loop from the input to the result is worth reading out of order for.
        let candidates = search(false, |search| search.all_at_once()).into_iter().chain(in_stages);
        let mut stages = cheapest(candidates.filter(|stages| fused.can_end(stages)), |stages| stages.cost)?;
        stages.cost = stages.cost.times(factor);

        let cells = self.compile(cells);
        let sinks = self.sinks(pass, substitute);
        let (last, before) = stages.list.split_last()?;
        let demands = self.demands(axes, &stages, in_place, monoid.size, fused.stencils.across.lanes(), &sinks);
        let mut writer = self.writer(axes, &demands);
        let cells = writer.load(&cells, Location::CELLS, monoid.size);
        let block = before.iter().fold(cells, |block, stage| writer.reduce(block, stage, stages.transposed_at, monoid));
        let block = writer.fold_taps(block, last, stages.transposed_at, &fused.stencils, fused.constant);
        self.rules.push(fused.rule);
        self.push(writer.finish(vec![block], &sinks));
        Some(())
    }
}
