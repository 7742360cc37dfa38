//! Sums of area bins, an axis at a time, each with the [loop over a table](super::table) of its windows.

use super::orders::Listing;
use super::table::{Sweep, TableLoop};
use crate::array::{DType, Result};
use crate::cpu::loops::fold::field::Field;
use crate::cpu::schedule::maps::{MapTree, Sinks};
use crate::cpu::schedule::tiling::Demands;
use crate::cpu::schedule::writer::{Block, Writer};
use crate::cpu::schedule::{Method, Scheduler};
use crate::cpu::tile::Tile;
use crate::cpu::tile::location::Location;
use crate::cpu::tile::nest::Nest;
use crate::cpu::tile::scratch::{StepCache, Workspace};
use crate::cpu::tile::step::{Action, Walk};
use crate::cpu::tile::transpose::Copier;
use crate::cpu::tuning::Choice;
use crate::geometry::{AreaWeights, Axis, TwoSums, WindowTable, cell_shape, product, window_shape};
use crate::ir::{Expr, Operation, Pass};
use crate::op::{Function, Monoid, Tree, Type};

/// A pass of plain sums first merges the cells that weigh the same. Those loops have vectors along a window too.
const PLAIN_SUMS_FIRST: Choice = Choice("PlainSumsFirst");

/// Such a pass lists its windows for the whole axis, so it is for few and long ones.
const MOST_SPLIT_WINDOWS: usize = 1024;
const FEWEST_SPLIT_CELLS: usize = 8;
/// The most bytes of a window that a tile takes whole, if plain sums can make it shorter.
const LARGEST_WINDOW: usize = 4 << 20;

/// For each tap and each result.
const ACCESS: f32 = 1.2;
/// For starting on a window of one line.
const WINDOW_START: f32 = 12.0;
/// For writing a tap into the table.
const LISTING: f32 = 4.0;

pub(crate) const METHOD: Method = Method { choices: &[PLAIN_SUMS_FIRST], write };

fn write(scheduler: &mut Scheduler<'_>, pass: &Pass) -> Option<()> {
    let Operation::WeighAreas { fields: values, weights } = &pass.operation else { return None };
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
            trial.weigh_areas(axes, weights, &fields, bytes.as_ref(), &sinks);
        }
        Some(())
    })
}

fn splits(axis: &Axis, weights: &AreaWeights) -> bool {
    axis.count <= MOST_SPLIT_WINDOWS && weights.window / weights.cell >= FEWEST_SPLIT_CELLS
}

impl Scheduler<'_> {
    fn weigh_plain_sums(&mut self, axes: &[Axis], weights: &[Option<AreaWeights>], fields: &[Field], sinks: &Sinks) {
        let split = |(axis, &weights): (&Axis, &Option<AreaWeights>)| match weights {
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
        self.weigh_areas(&weighted, &weights, &merging, None, sinks);
    }

    /// Writes one pass, with a step for each dim that has weights, from the outermost in. `bytes` are the cells of the
    /// only field before they are converted, if they are `u8`s.
    fn weigh_areas(
        &mut self,
        axes: &[Axis],
        weights: &[Option<AreaWeights>],
        fields: &[Field],
        bytes: Option<&MapTree>,
        sinks: &Sinks,
    ) {
        let ty = fields[0].ty;
        let size = ty.size();
        let step = |(dim, weights): (usize, &Option<_>)| {
            let of = TableLoop::new(self.isa, ty);
            Some(AreaStep { dim, weights: (*weights)?, sums: ty, of, most_windows: 0, most_cells: 0 })
        };
        let mut steps: Vec<AreaStep> = weights.iter().enumerate().filter_map(step).collect();
        let lanes = steps[0].of.kernels.lanes();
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
            (steps[0].of, steps[0].sums) = (TableLoop::of_bytes(self.isa), DType::F32.into());
        }

        let mut writer = self.writer(axes, &Demands { lanes, transposed_at, ..Demands::plain(held, cycles) });
        let state = fields.iter().map(|field| {
            let mut block = writer.load(bytes.unwrap_or(&field.cells), Location::CELLS, size);
            for step in &steps {
                block = writer.transpose(block, if step.dim < transposed_at { 0 } else { transposed_at });
                block = step.write(&mut writer, block);
                if let Some(widen) = self.convert(step.sums, ty) {
                    block = writer.map(&widen, block);
                }
            }
            block
        });
        let state = state.collect();
        self.push(writer.finish(state, sinks));
    }

    /// The cycles of some steps for one field, with those of transposing.
    fn weighing_cycles(&self, axes: &[Axis], steps: &[AreaStep], transposed_at: usize) -> f32 {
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

/// Sums the bins of one dim.
#[derive(Clone)]
struct AreaStep {
    dim: usize,
    weights: AreaWeights,
    /// The type of its results.
    sums: Type,
    of: TableLoop,
    /// The most windows and cells of a tile along the dim.
    most_windows: usize,
    most_cells: usize,
}

impl AreaStep {
    /// The cycles for some lines of an axis, which have `inner` contiguous cells at each position.
    fn cycles(&self, axis: &Axis, lines: usize, inner: usize) -> f32 {
        let windows = axis.count as f32;
        let taps = axis.len as f32 + windows;
        let line = WINDOW_START * windows + ACCESS * (taps + windows) * self.of.kernels.vectors(inner) as f32;
        LISTING * taps + lines as f32 * line
    }

    /// Adds itself to a pass, and returns its results.
    fn write(&self, writer: &mut Writer<'_>, src: Block) -> Block {
        let most_windows = writer.pass.tiling.extents[self.dim];
        let most_cells = writer.pass.axes[self.dim].max_cells_with_halo(most_windows);
        let dst = writer.block(self.sums.size(), src.location.pooled | 1 << self.dim, src.location.transposed_at);
        writer.push(Box::new(Self { most_windows, most_cells, ..self.clone() }), src, None, &dst, None);
        dst
    }
}

impl Action for AreaStep {
    fn name(&self) -> Choice {
        Choice("WeighTable")
    }

    fn dims(&self) -> Vec<usize> {
        vec![self.dim]
    }

    fn reserve(&self, cache: &mut StepCache) -> Result<()> {
        // Neighbouring windows share at most one cell.
        cache.lists::<WindowTable>().make_room(self.most_windows, self.most_cells.saturating_add(self.most_windows))
    }

    unsafe fn run(&self, tile: &Tile<'_>, walk: &mut Walk<'_>, workspace: &mut Workspace) {
        let Self { dim, ref of, .. } = *self;
        let Workspace { caches, prefetcher, checkpoint, .. } = workspace;
        let cache = &mut caches[walk.number];
        let windows = &tile.windows[dim];
        if cache.ranges.first() != Some(windows) {
            self.weights.tabulate(&tile.pass.axes[dim], windows.clone(), tile.cells[dim].start, cache.lists());
            cache.ranges.clear();
            cache.ranges.push(windows.clone());
        }
        let mut nest = Nest::default();
        walk.nest(&mut nest, Some(dim));
        let (table, along, listing) = (cache.lists(), walk.loops[dim], Listing::default());
        // SAFETY: the table names the cells of the tile's windows, counted from the tile's first.
        unsafe { Sweep { of, table, along, listing, prefetcher, checkpoint }.run(walk.at, nest) }
    }
}
