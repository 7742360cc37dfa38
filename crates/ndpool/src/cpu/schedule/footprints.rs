//! Schedules a fold over a footprint: by its chords, or else with a stencil of all its taps.

use super::Scheduler;
use super::chords::Chords;
use super::folds::Merged;
use super::maps::Sinks;
use super::steps::{Action, ChordsStep, Constant, Location};
use super::taps::Taps;
use super::tiling::Demands;
use crate::cpu::tuning::Choice;
use crate::geometry::{Axis, Footprint, cell_shape, product, window_shape};
use std::sync::Arc;

impl Scheduler<'_> {
    pub(super) fn footprint_fold(
        &mut self,
        axes: &[Axis],
        footprint: &Arc<Footprint>,
        fields: &[Merged],
        sinks: &Sinks,
    ) {
        let stencil = &fields[0].reducer.long_stencil;
        let taps = Taps::by_index(stencil.clone(), axes, &vec![0; axes.len()]).within(Some(footprint));
        let mut schedule = self.chain_schedule(axes, &[taps]);
        let mut all: Vec<Option<Chords>> =
            fields.iter().map(|field| self.chords(axes, footprint, field.reducer.idempotent)).collect();
        if let Some(chords) = &all[0] {
            schedule.cycles *= (chords.cost / footprint.area() as f32).min(1.0);
        }
        let in_place = fields[0].cells.is_in_place() && all[0].is_none();
        let demands = self.demands(axes, &schedule, in_place, stencil.size, stencil.across.lanes(), sinks);
        let mut writer =
            self.writer(axes, &Demands { size: fields.iter().map(|field| field.reducer.size).sum(), ..demands });
        let stage = &schedule.stages[0];
        let state = fields.iter().zip(&mut all).map(|(Merged { cells, reducer, .. }, chords)| {
            let block = writer.load(cells, Location::CELLS, reducer.size);
            let block = writer.fit(block, stage, schedule.transposed_at);
            let stencil = writer.stencil(stage, &reducer.long_stencil, Constant::Bits(0), |_| 0, Some(footprint));
            let action = match (chords.take(), stencil) {
                (Some(chords), Action::Stencil(stencil)) => {
                    let extents = &writer.pass.tiling.extents;
                    let cells = product(axes.iter().zip(extents).map(|(axis, &windows)| padded_cells(axis, windows)));
                    let pitch = cells.saturating_mul(reducer.size).saturating_add(self.tuning.memory.table_gap) & !63;
                    let room = writer.new_buffer(pitch.saturating_mul(chords.tables.len()));
                    let (fill, copier) = (reducer.fill, self.copier(reducer.size));
                    Action::Chords(Box::new(ChordsStep { chords, stencil: *stencil, fill, copier, room, pitch }))
                }
                (_, stencil) => stencil,
            };
            writer.pool(action, block, None, stage, reducer.size)
        });
        let state = state.collect();
        self.push(writer.finish(state, sinks));
    }

    /// The chords of a footprint, if those are faster than its taps.
    fn chords(&self, axes: &[Axis], footprint: &Footprint, idempotent: bool) -> Option<Chords> {
        // A tile has its padding written out, so that must not dwarf its cells.
        let suits = |axis: &Axis| {
            axis.sliding().is_some() && padded_cells(axis, axis.count) / self.tuning.limits.chord_padding <= axis.len
        };
        if !axes.iter().all(suits) {
            return None;
        }
        let cells_per_window = (product(cell_shape(axes)) as f32 / product(window_shape(axes)) as f32).max(1.0);
        let chords = Chords::new(footprint, idempotent, cells_per_window, &self.tuning.costs)?;
        let has_edges = axes.iter().any(|axis| axis.interior().len() < axis.count);
        let copying = if has_edges { 0.0 } else { self.tuning.costs.chord_table.of(1.0) * cells_per_window };
        self.tuning.takes(Choice::Chords, chords.cost + copying <= footprint.area() as f32).then_some(chords)
    }
}

/// The cells that some sliding windows span, their padding included.
fn padded_cells(axis: &Axis, windows: usize) -> usize {
    axis.sliding()
        .map_or(usize::MAX, |sliding| (windows - 1).saturating_mul(sliding.stride).saturating_add(sliding.extent()))
}
