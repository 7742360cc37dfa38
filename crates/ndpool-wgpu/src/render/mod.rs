//! Writes the passes of one of the core's programs as WGSL. What they compute is the core's business alone.

mod folds;
mod functions;
mod indices;
mod values;
mod weighted;

use crate::array::{Array, Cell, Mode, Slot, countable};
use crate::error::{Result, unsupported};
use crate::schedule::Dispatches;
use crate::shader::{Dispatch, Shader, group_size};
use ndpool::Layout;
use ndpool::raw::ir::{self, Expr, Leaf, Operation, Pass, Precision, Program, View};
use ndpool::raw::{Goal, Operand, RawPlan, Request};
use std::collections::HashMap;
use std::sync::Arc;
use values::Kind;

/// One kind of run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Job {
    pub request: Request,
    /// How the argmax is stored, if there is one.
    pub indices: Cell,
}

/// An operator on one layout and type.
pub(crate) struct Problem {
    pub raw: Arc<RawPlan>,
    pub cell: Cell,
}

/// The cells from the start of a buffer to just past the last of this layout.
fn extent(layout: &Layout) -> usize {
    let forward = |(&len, &stride): (&usize, &isize)| (len - 1) * stride.max(0) as usize;
    if layout.is_empty() {
        return 0;
    }
    layout
        .shape()
        .iter()
        .zip(layout.strides())
        .map(forward)
        .fold(layout.offset(), usize::saturating_add)
        .saturating_add(1)
}

impl Problem {
    /// A GPU cannot find out that a float has overflowed and start again, so it takes the most range at once.
    fn program(&self, request: Request) -> Program {
        self.raw.program(Request { precision: Precision { double: false, unbounded: true }, ..request })
    }

    /// Refuses an operator that no GPU can run.
    pub fn check(&self) -> Result<()> {
        if !self.raw.has_boxes() || self.raw.is_extended() {
            return Err(unsupported!("a footprint, a padding mode or area bins"));
        }
        let indices = self.raw.unpools().then_some(ir::IndexFormat::Index);
        let passes = self.program(Request { indices, ..Request::default() }).passes;
        if passes.iter().any(|pass| matches!(pass.operation, Operation::Rank { .. })) {
            return Err(unsupported!("{} pooling", self.raw.name()));
        }
        Ok(())
    }

    /// The array of an operand in a job.
    pub fn array(&self, operand: Operand, Job { request, indices }: &Job) -> Array {
        let (raw, slot) = (&self.raw, Slot::Operand(operand));
        let computed = |goal| raw.goal_size(Request { goal, ..*request }).1;
        let (cell, len) = match operand {
            Operand::Input => (self.cell, extent(raw.input_layout())),
            Operand::Output => {
                (if request.goal == Goal::PGradient { Cell::F32 } else { self.cell }, computed(request.goal))
            }
            Operand::Upstream => (self.cell, computed(Goal::Result)),
            Operand::Indices | Operand::Picks => {
                (*indices, computed(if raw.unpools() { Goal::InputGradient } else { Goal::Result }))
            }
            Operand::Weights => (self.cell, computed(Goal::WeightsGradient)),
            Operand::Mask => unreachable!("a run on the GPU takes no mask"),
        };
        Array::new(operand.name(), slot, cell, len)
    }

    pub fn dispatches(&self, job: Job, limits: &wgpu::Limits) -> Result<Vec<Dispatch>> {
        let (output, mut dispatches) = (self.array(Operand::Output, &job), Dispatches { limits, list: Vec::new() });
        if self.raw.output_layout().is_empty() && output.len > 0 && !job.request.accumulate {
            // A gradient of nothing.
            let mut shader = Shader::new(limits, 1);
            shader.bind([output.clone().written()]);
            return Ok(vec![shader.for_each(output.len, "store_output(n, 0.0);")?]);
        }
        let program = &self.program(job.request);
        let mut renderer = Renderer { problem: self, job, program, temporaries: HashMap::new() };
        for pass in &program.passes {
            for cells in
                [self.raw.input_layout().len(), extent(self.raw.input_layout()), self.raw.output_layout().len()]
            {
                countable("cells in an array", cells)?;
            }
            renderer.pass(pass, &mut dispatches)?;
        }
        Ok(dispatches.list)
    }
}

/// The source and the threads of each dispatch of a run on `f32`s, for a device with WebGPU's least limits.
pub fn dispatches(plan: &Arc<RawPlan>, goal: Goal, saves: bool) -> Result<Vec<(String, u64)>> {
    let (problem, limits) = (Problem { raw: Arc::clone(plan), cell: Cell::F32 }, wgpu::Limits::default());
    let indices = (saves && plan.saved_size() > 0).then_some(ir::IndexFormat::Index);
    let job = Job { request: Request { goal, indices, ..Request::default() }, indices: Cell::Word };
    let threads = |grid: [u32; 3]| grid.map(u64::from).iter().product::<u64>() * group_size(&limits) as u64;
    Ok(problem.dispatches(job, &limits)?.into_iter().map(|each| (each.source, threads(each.grid))).collect())
}

/// Writes the dispatches of one job. Its other methods are spread over this folder, by operation.
struct Renderer<'a> {
    problem: &'a Problem,
    job: Job,
    program: &'a Program,
    /// What each temporary holds, by its number, once a pass has stored to it.
    temporaries: HashMap<usize, Kind>,
}

impl Renderer<'_> {
    fn pass(&mut self, pass: &Pass, dispatches: &mut Dispatches<'_>) -> Result<()> {
        let state: Vec<Kind> = match &pass.operation {
            Operation::Fold(fields) => fields.iter().map(|(values, _)| self.kind(values, &[])).collect(),
            other => other.state_types().into_iter().map(Kind::of).collect(),
        };
        for store in &pass.stores {
            if let ir::Array::Temporary(number) = store.view.array {
                self.temporaries.insert(number, self.kind(&store.value, &state));
            }
        }
        match &pass.operation {
            Operation::Fold(fields) => self.fold(pass, fields, &state, dispatches),
            Operation::Sample { cells, uniform, index_strides, .. } => {
                self.sample(pass, [cells, uniform], index_strides, dispatches)
            }
            Operation::Weigh { cells, weights } => self.weigh(pass, cells, weights, dispatches),
            Operation::Correlate { cells, upstream, weights, skips_zeros } => {
                self.correlate(pass, [cells, upstream], weights, *skips_zeros, dispatches)
            }
            Operation::ScatterAdd { values, indices, are_extremes } => {
                self.scatter_add(pass, values, indices, *are_extremes, dispatches)
            }
            Operation::Scatter { values, indices } => self.scatter(pass, values, indices, dispatches),
            Operation::Gather { source, indices } => self.gather(pass, source, indices, dispatches),
            Operation::Rank { .. } | Operation::Unpad { .. } => {
                unreachable!("the plan has refused ranks and padding modes")
            }
        }
    }

    /// The array of a view, and the kind of its values. Each part of a temporary's values is a plane of words.
    fn array(&self, view: &View, mode: Mode) -> (Array, Kind) {
        let (array, kind) = match view.array {
            ir::Array::Operand(operand) => (self.problem.array(operand, &self.job), Kind::of(view.ty)),
            ir::Array::Temporary(number) => {
                let (kind, cells) =
                    (self.temporaries[&number], self.program.arrays.get(view.array).map_or(0, |array| array.cells.end));
                let words = ir::product([cells as usize, kind.types().len()]);
                (
                    Array::new(view.array.to_string(), Slot::Temporary(Dispatches::SPARE + number), Cell::Word, words),
                    kind,
                )
            }
            ir::Array::StateIn(_) | ir::Array::StateOut(_) => unreachable!("a plan's run has no partial states"),
        };
        (Array { mode, ..array }, kind)
    }

    /// Where a view starts in its buffer.
    fn offset(&self, view: &View) -> isize {
        view.offset
            + if view.array == Operand::Input.into() { self.problem.raw.input_layout().offset() as isize } else { 0 }
    }

    /// 4 if neighbours along the last dim are pooled alike and can be loaded as aligned vectors, and else 1. `reads` are
    /// the pass's expressions beside those of its stores.
    fn width<'a>(&self, pass: &'a Pass, reads: impl IntoIterator<Item = &'a Expr>) -> usize {
        let loads = reads.into_iter().chain(pass.stores.iter().map(|store| &store.value)).flat_map(Expr::leaves);
        let loads = loads.filter_map(|leaf| if let Leaf::Load(view) = leaf { Some(view) } else { None });
        // The gradient of weights is stored a cell at a time.
        let stores = pass
            .stores
            .iter()
            .map(|store| &store.view)
            .filter(|_| !matches!(pass.operation, Operation::Correlate { .. }));
        let aligned = |view: &View| matches!(view.strides.split_last(), Some((1, outer)) if outer.iter().chain([&self.offset(view)]).all(|cells| cells % 4 == 0));
        let channels = pass.axes.last().is_some_and(|axis| axis.is_identity() && axis.len.is_multiple_of(4));
        if channels && pass.fractional.is_none() && loads.chain(stores).all(aligned) { 4 } else { 1 }
    }
}
