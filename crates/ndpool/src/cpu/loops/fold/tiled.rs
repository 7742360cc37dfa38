//! Writes a fold whose windows fit a tile as one pass.

use super::field::{CONVERTING_SCAN, Field};
use super::reducer::Reducer;
use super::search::Search;
use super::stages::Stages;
use crate::cpu::loops::scan::Scan;
use crate::cpu::schedule::Scheduler;
use crate::cpu::schedule::maps::{MapTree, Sink, Sinks};
use crate::cpu::schedule::tiling::Demands;
use crate::cpu::schedule::writer::{Block, Writer};
use crate::cpu::tile::location::Location;
use crate::cpu::tile::map::Map;
use crate::cpu::tile::transpose::Copier;
use crate::cpu::tuning::Choice;
use crate::geometry::Axis;
use crate::ir::{Leaf, View};
use crate::op::{Operand, Parameters, Tree};

/// A scan makes results of its states of several floats, which spares storing those.
pub(crate) const FINISHING_SCAN: Choice = Choice("FinishingScan");
/// Van Herk's loop skips the rows that a mask hides whole.
pub(crate) const ROW_MASK: Choice = Choice("RowMask");

#[derive(Clone, Copy, PartialEq)]
enum Way {
    /// The first loop of each field converts its cells, if it can.
    Converting,
    /// The first loop skips the rows that a mask hides whole.
    SkippingRows,
    /// Maps convert and mask the cells.
    Mapped,
    DirectFractional,
}

/// One field of a fold, with the loops that pool it.
struct Planned<'a> {
    field: &'a Field,
    stages: Stages,
    /// The cells that the first loop reads.
    cells: &'a MapTree,
    /// That loop's kernel, if it converts them.
    converting: Option<&'a Scan>,
    /// The mask by which that loop skips rows, if it does.
    row_mask: Option<&'a View>,
}

impl Scheduler<'_> {
    pub fn tiled_fold(&mut self, axes: &[Axis], fields: &[Field], sinks: &Sinks) {
        if let [Field { runs: Some((step, cells)), reducer, .. }] = fields {
            return self.fold_runs(axes, step, cells, reducer.size, sinks);
        }
        let can_convert = fields.iter().any(|field| field.converting.is_some()) && !axes.iter().all(Axis::is_identity);
        let write = |trial: &mut Self, way| match way {
            Way::Converting if !can_convert => None,
            Way::SkippingRows if !matches!(fields, [field] if row_masked(field).is_some()) => None,
            Way::DirectFractional => trial.direct_fractional(axes, fields, sinks),
            _ => trial.fold_in_stages(axes, fields, way, sinks),
        };
        let ways = [Way::DirectFractional, Way::Converting, Way::SkippingRows, Way::Mapped];
        self.cheapest(ways, write).expect("maps serve any fold");
    }

    /// Searches among the loops of a monoid.
    pub fn search<T>(&self, axes: &[Axis], reducer: &Reducer, find: impl FnOnce(&Search<'_>) -> T) -> T {
        let loops = reducer.loops();
        let widths = (&reducer.scan.kernels).into();
        let copier = Copier::new(self.isa, reducer.size);
        find(&Search {
            axes,
            tuning: self.tuning,
            loops: &loops,
            size: reducer.size,
            widths: &widths,
            lanes: reducer.scan.strip / 4,
            effort: reducer.effort,
            copier: &copier,
            idempotent: reducer.idempotent,
            minds_order: true,
            converts: false,
            counts_cells: false,
            care: 1.0,
            finishing: 0.0,
        })
    }

    fn plan<'a>(&mut self, axes: &[Axis], field: &'a Field, way: Way) -> Planned<'a> {
        let converting = field.converting.as_ref().filter(|_| way == Way::Converting);
        let masked = row_masked(field).filter(|_| way == Way::SkippingRows);
        // A formula has only scans, and any of those can convert its cells.
        let converts = (converting.is_some() || masked.is_some()) && field.reducer.stencils.is_some();
        self.rules.extend(converting.map(|_| CONVERTING_SCAN).or(masked.map(|_| ROW_MASK)));
        Planned {
            field,
            stages: self.search(axes, &field.reducer, |search| Search { converts, ..*search }.separable()),
            cells: converting.map(|(_, cells)| cells).or(masked.map(|(cells, _)| cells)).unwrap_or(&field.cells),
            converting: converting.map(|(scan, _)| scan),
            row_mask: masked.map(|(_, mask)| mask),
        }
    }

    fn fold_in_stages(&mut self, axes: &[Axis], fields: &[Field], way: Way, sinks: &Sinks) -> Option<()> {
        let planned: Vec<Planned<'_>> = fields.iter().map(|field| self.plan(axes, field, way)).collect();
        // Tiles suit the first field. The others only add to their size and time, and may forbid some cuts.
        let Planned { field: Field { reducer, .. }, stages, cells, converting, row_mask } = &planned[0];
        let finishing = self.finishing_scan(stages, sinks);
        let finish = finishing.as_ref().map(|&(parameters, _)| parameters);
        let sinks = finishing.as_ref().map_or(sinks, |(_, sinks)| sinks);

        // A scan of formulas spends as much on each step as on a few vectors.
        let lanes = reducer.scan.strip / if reducer.scan.ends.is_some() { 2 } else { 4 };
        let demands = Demands {
            size: match (converting, finish, stages.list.len()) {
                // No state is ever stored.
                (Some(scan), Some(_), 1) => scan.src_size,
                _ => fields.iter().map(|field| field.reducer.size).sum(),
            },
            whole_from: planned.iter().filter_map(|each| each.stages.whole_from()).min(),
            cycles: planned.iter().map(|each| each.stages.cost.cycles).sum(),
            ..self.demands(axes, stages, cells.is_in_place(), reducer.size, lanes, sinks)
        };
        let mut writer = self.writer(axes, &demands);
        // Windows that skip rows share no work, and a row is one cell of the mask.
        let can_skip = |mask| {
            stages.can_convert()
                && !axes[stages.list[0].dims[0]].overlaps_much()
                && writer.is_long_broadcast(mask, Location::CELLS)
        };
        if !row_mask.is_none_or(can_skip) {
            return None;
        }
        let state = planned.iter().map(|each| each.write(&mut writer, finish)).collect();
        self.push(writer.finish(state, sinks));
        Some(())
    }

    /// The parameters of the result that the last scan of some stages can make of its states, and the sinks of what that leaves.
    fn finishing_scan(&mut self, stages: &Stages, sinks: &Sinks) -> Option<(Parameters, Sinks)> {
        let [Sink { value, view }] = &sinks.list[..] else { return None };
        stages.list.last().filter(|last| last.traits.finishes)?;
        let mut found = None;
        let value = value.rewrite(&mut |tree| match tree {
            Tree::Apply(Map { formula: Some(formula), .. }, state, None)
                if matches!(**state, Tree::Leaf(Leaf::State(..))) =>
            {
                found = formula.parameters;
                Some((**state).clone())
            }
            _ => None,
        });
        let readers = value.leaves().iter().filter(|leaf| matches!(leaf, Leaf::State(..))).count();
        let parameters = found.filter(|_| readers == 1 && self.tuning.allows(FINISHING_SCAN))?;
        self.rules.push(FINISHING_SCAN);
        Some((
            parameters,
            Sinks { list: vec![Sink { value, view: view.clone() }], fractional: sinks.fractional.clone() },
        ))
    }
}

impl Planned<'_> {
    /// Writes the steps that load and pool the field. With `finish`, the last makes results of its states.
    fn write(&self, writer: &mut Writer<'_>, finish: Option<Parameters>) -> Block {
        let Self { field: Field { reducer, .. }, stages: Stages { transposed_at, list, .. }, .. } = self;
        let mut block = writer.load(self.cells, Location::CELLS, reducer.size);
        let mut row_mask = self.row_mask.map(|mask| {
            // Most rows may be skipped, so nothing is prefetched.
            writer.pass.streams.clear();
            writer.in_place(mask, Location::CELLS, false)
        });
        for (number, stage) in list.iter().enumerate() {
            if !stage.traits.is_scan {
                block = writer.reduce(block, stage, *transposed_at, reducer);
                continue;
            }
            let scan = self.converting.filter(|_| number == 0).unwrap_or(&reducer.scan);
            let finishing = finish.filter(|_| number + 1 == list.len()).map(|finish| scan.finishing(finish));
            block =
                writer.scan(block, row_mask.take(), stage, *transposed_at, reducer, finishing.as_ref().unwrap_or(scan));
        }
        block
    }
}

/// A field's cells and their mask, if that is broadcast along rows and a scan could skip those. That spares a copy with fillers.
fn row_masked(field: &Field) -> Option<(&MapTree, &View)> {
    let Tree::Apply(_, cells, Some(mask)) = &field.cells else { return None };
    let (Tree::Leaf(Leaf::Load(_)), Tree::Leaf(Leaf::Load(mask))) = (&**cells, &**mask) else { return None };
    let is_row_mask = mask.array == Operand::Mask.into() && mask.strides.last() == Some(&0);
    (is_row_mask && field.reducer.stencils.is_some()).then_some((cells, mask))
}
