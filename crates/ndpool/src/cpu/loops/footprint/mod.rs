//! A fold over a footprint: by its [chords], or else with a stencil of all its taps.

pub(crate) mod chords;
pub(crate) mod cover;

use super::fold::field::Field;
use super::fold::stages::Stages;
use super::stencil::chain::Taps;
use super::stencil::step::{Constant, StencilStep};
use crate::cpu::schedule::Scheduler;
use crate::cpu::schedule::maps::Sinks;
use crate::cpu::schedule::tiling::Demands;
use crate::cpu::schedule::writer::{Block, Writer};
use crate::cpu::tile::location::Location;
use crate::cpu::tile::step::Action;
use crate::geometry::{Axis, Footprint, Rule, Sliding, product};
use std::ops::Range;
use std::sync::Arc;

impl Scheduler<'_> {
    pub fn footprint_fold(&mut self, axes: &[Axis], footprint: &Arc<Footprint>, fields: &[Field], sinks: &Sinks) {
        let cropped = without_idle_taps(axes, footprint);
        let (axes, footprint) = cropped.as_ref().map_or((axes, footprint), |(axes, footprint)| (axes, footprint));
        self.cheapest([Self::fold_by_chords, Self::fold_by_taps], |trial, way| {
            way(trial, axes, footprint, fields, sinks)
        })
        .expect("a stencil takes any footprint");
    }

    fn fold_by_taps(
        &mut self,
        axes: &[Axis],
        footprint: &Arc<Footprint>,
        fields: &[Field],
        sinks: &Sinks,
    ) -> Option<()> {
        let stages = self.footprint_stages(axes, footprint, fields, 1.0);
        let mut writer = self.footprint_writer(axes, &stages, fields, fields[0].cells.is_in_place(), sinks);
        let state =
            fields.iter().map(|field| pool(&mut writer, &stages, footprint, field, |_, stencil| Box::new(stencil)));
        let state = state.collect();
        self.push(writer.finish(state, sinks));
        Some(())
    }

    /// The one stage of a stencil that does this share of the work of all the taps.
    fn footprint_stages(&self, axes: &[Axis], footprint: &Arc<Footprint>, fields: &[Field], share: f32) -> Stages {
        let mut stencils = fields[0].reducer.long_stencil.clone();
        stencils.effort *= share;
        let taps = Taps::by_index(stencils, axes, &vec![0; axes.len()]);
        self.chain_stages(axes, &[taps.within(Some(footprint))])
    }
}

impl<'a> Scheduler<'a> {
    fn footprint_writer(
        &self,
        axes: &[Axis],
        stages: &Stages,
        fields: &[Field],
        in_place: bool,
        sinks: &Sinks,
    ) -> Writer<'a> {
        let stencil = &fields[0].reducer.long_stencil;
        let demands = self.demands(axes, stages, in_place, stencil.size, stencil.across.lanes(), sinks);
        self.writer(axes, &Demands { size: fields.iter().map(|field| field.reducer.size).sum(), ..demands })
    }
}

/// The same windows without the taps that are padding in all of them, if there are any. An axis that is shorter than its
/// kernel has many, which chords would write out.
fn without_idle_taps(axes: &[Axis], footprint: &Footprint) -> Option<(Vec<Axis>, Arc<Footprint>)> {
    let crop = |axis: &Axis| {
        let sliding = *axis.sliding()?;
        let taps = axis.taps(axis.count - 1, false).start..axis.taps(0, false).end;
        let before = -sliding.position(0, taps.start);
        Some((Axis { rule: Rule::Sliding(Sliding { kernel: taps.len(), before, ..sliding }), ..*axis }, taps))
    };
    let (axes, taps): (Vec<Axis>, Vec<Range<usize>>) = axes.iter().map(crop).collect::<Option<_>>()?;
    // What is left must still be a window of several taps.
    let is_smaller = (2..footprint.taps()).contains(&product(taps.iter().map(Range::len)));
    (is_smaller && footprint.count_in(&taps) > 0).then(|| (axes, footprint.cropped(&taps).into()))
}

/// Loads a field, and pools it with what `action` makes of the stencil of all its taps.
fn pool(
    writer: &mut Writer<'_>,
    stages: &Stages,
    footprint: &Arc<Footprint>,
    Field { cells, reducer, .. }: &Field,
    action: impl FnOnce(&mut Writer<'_>, StencilStep) -> Box<dyn Action>,
) -> Block {
    let stage = &stages.list[0];
    let block = writer.load(cells, Location::CELLS, reducer.size);
    let block = writer.fit(block, stage, stages.transposed_at);
    let stencil = writer.stencil(stage, &reducer.long_stencil, Constant::Bits(0), |_| 0, Some(footprint));
    let action = action(writer, stencil);
    let results = writer.results(&block, stage, stages.transposed_at, reducer.size);
    writer.push(action, block, None, &results, None);
    results
}
