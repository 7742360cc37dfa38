//! Weighted sums an axis at a time, each with the [loop over a table](super::table) of its windows.

use super::table::TableStep;
use crate::array::DType;
use crate::cpu::loops::fold::field::Field;
use crate::cpu::schedule::maps::{MapTree, Sinks};
use crate::cpu::schedule::tiling::Demands;
use crate::cpu::schedule::{Method, Scheduler};
use crate::cpu::tile::location::Location;
use crate::cpu::tile::transpose::Copier;
use crate::cpu::tuning::Choice;
use crate::geometry::{Axis, AxisWeights, TwoSums, cell_shape, product, window_shape};
use crate::ir::{Expr, Operation, Pass};
use crate::op::{Function, Monoid, Tree};

/// A pass of plain sums first merges the cells that weigh the same. Those loops have vectors along a window too.
const PLAIN_SUMS_FIRST: Choice = Choice("PlainSumsFirst");

/// Such a pass lists its windows for the whole axis, so it is for few and long ones.
const MOST_SPLIT_WINDOWS: usize = 1024;
const FEWEST_SPLIT_CELLS: usize = 8;
/// The most bytes of a window that a tile takes whole, if plain sums can make it shorter.
const LARGEST_WINDOW: usize = 4 << 20;

pub(crate) const METHOD: Method = Method { choices: &[PLAIN_SUMS_FIRST], write };

fn write(scheduler: &mut Scheduler<'_>, pass: &Pass) -> Option<()> {
    let Operation::WeighAxes { fields: values, weights } = &pass.operation else { return None };
    let axes = &pass.axes;
    let sums: Vec<(Expr, Monoid)> = values.iter().map(|values| (values.clone(), Monoid::Sum)).collect();
    let (fields, sinks) = scheduler.fields(pass, &sums);
    let bytes = match &values[..] {
        [Tree::Apply(Function::Convert(_), cells, None)] if cells.ty() == DType::U8.into() => {
            Some(scheduler.compile(cells))
        }
        _ => None,
    };
    let can_split = axes.iter().zip(weights).any(|(axis, weights)| weights.is_some_and(|own| splits(axis, &own)));
    let fits = product(axes.iter().map(Axis::max_cells).chain([fields[0].size()])) <= LARGEST_WINDOW;
    let ways = [(fits || !can_split).then_some(false), can_split.then_some(true)];
    scheduler.cheapest(ways.into_iter().flatten(), |trial, in_two_passes| {
        if in_two_passes {
            trial.weigh_plain_sums(axes, weights, &fields, &sinks);
        } else {
            trial.weigh_axes(axes, weights, &fields, bytes.as_ref(), &sinks);
        }
        Some(())
    })
}

fn splits(axis: &Axis, weights: &AxisWeights) -> bool {
    axis.count <= MOST_SPLIT_WINDOWS && weights.window / weights.cell >= FEWEST_SPLIT_CELLS
}

impl Scheduler<'_> {
    fn weigh_plain_sums(&mut self, axes: &[Axis], weights: &[Option<AxisWeights>], fields: &[Field], sinks: &Sinks) {
        let split = |(axis, &weights): (&Axis, &Option<AxisWeights>)| match weights {
            Some(own) if splits(axis, &own) => own.in_two_sums(axis),
            _ => TwoSums { plain: Axis::identity(axis.len), weighted: axis.clone(), weights },
        };
        let (plain, weighted, weights): (Vec<_>, Vec<_>, Vec<_>) =
            axes.iter().zip(weights).map(split).map(|sums| (sums.plain, sums.weighted, sums.weights)).collect();
        self.rules.push(PLAIN_SUMS_FIRST);
        if weights.iter().all(Option::is_none) {
            return self.split_fold(&plain, fields, sinks);
        }
        let (fields, states, merging) = self.through_states(&plain, fields);
        self.split_fold(&plain, &fields, &states);
        self.weigh_axes(&weighted, &weights, &merging, None, sinks);
    }

    /// Writes one pass, with a step for each dim that has weights, from the outermost in. `bytes` are the cells of the
    /// only field before they are converted, if they are `u8`s.
    fn weigh_axes(
        &mut self,
        axes: &[Axis],
        weights: &[Option<AxisWeights>],
        fields: &[Field],
        bytes: Option<&MapTree>,
        sinks: &Sinks,
    ) {
        let ty = fields[0].ty;
        let size = ty.size();
        let step = |(dim, weights): (usize, &Option<_>)| Some(TableStep::new(self.isa, ty, dim, (*weights)?));
        let mut steps: Vec<TableStep> = weights.iter().enumerate().filter_map(step).collect();
        let lanes = steps[0].lanes();
        // From the first dim that has too few cells inside it on, the outer dims fill the lanes.
        let is_narrow =
            |&dim: &usize| product(cell_shape(&axes[dim + 1..])) < lanes.min(product(window_shape(&axes[..dim])));
        let transposed_at = steps.iter().map(|step| step.dim).find(is_narrow).unwrap_or(0);
        let cycles = fields.len() as f32 * self.weighing_cycles(axes, &steps, transposed_at);

        // The first step reads bytes as they are, if an `f32` holds its sums exactly.
        let first = steps[0].dim;
        let is_exact = steps[0].weights.window < 1 << (f32::MANTISSA_DIGITS - u8::BITS);
        let bytes = bytes.filter(|_| ty.is_real() && is_exact && (transposed_at == 0 || first < transposed_at));
        let held = match bytes {
            Some(_) => size.min(1 + size.saturating_mul(axes[first].count) / axes[first].len),
            None => size * fields.len(),
        };
        if bytes.is_some() {
            steps[0] = steps[0].of_bytes(self.isa);
        }

        let mut writer = self.writer(axes, &Demands { lanes, transposed_at, ..Demands::plain(held, cycles) });
        let state = fields.iter().map(|field| {
            let mut block = writer.load(bytes.unwrap_or(&field.cells), Location::CELLS, size);
            for step in &steps {
                block = writer.transpose(block, if step.dim < transposed_at { 0 } else { transposed_at });
                block = step.write(&mut writer, block);
                if let Some(widen) = self.convert(step.sums, ty) {
                    let wide = writer.block(size, block.location.pooled, 0);
                    writer.push(Box::new(widen), block, None, &wide, None);
                    block = wide;
                }
            }
            block
        });
        let state = state.collect();
        self.push(writer.finish(state, sinks));
    }

    /// The cycles of some steps for one field, with those of transposing.
    fn weighing_cycles(&self, axes: &[Axis], steps: &[TableStep], transposed_at: usize) -> f32 {
        let cells = |shape: &[usize]| product(shape.iter().copied());
        let mut shape = cell_shape(axes);
        let mut cycles = 0.0;
        for step in steps {
            let dim = step.dim;
            let split = if dim < transposed_at { 0 } else { transposed_at };
            let outer = cells(&shape[..split]);
            if dim == transposed_at && dim > 0 {
                let copier = Copier::new(self.isa, step.sums.size());
                cycles += copier.estimate(cells(&shape[dim..]), outer).0;
                cycles += copier.estimate(outer, product(window_shape(&axes[dim..]))).0;
            }
            cycles +=
                step.cycles(&axes[dim], cells(&shape[split..dim]), cells(&shape[dim + 1..]).saturating_mul(outer));
            shape[dim] = axes[dim].count;
        }
        cycles
    }
}
