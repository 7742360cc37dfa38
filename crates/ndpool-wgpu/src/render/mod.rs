//! Writes the passes of one of the core's programs as WGSL. What they compute is the core's business alone.

mod folds;
mod functions;
mod indices;
mod padding;
mod values;
mod weighted;

use crate::array::{Array, Cell, Mode, Slot, countable};
use crate::error::{Result, unsupported};
use crate::schedule::Dispatches;
use crate::shader::{Dispatch, Shader};
use ndpool::raw::ir::{self, Expr, Leaf, Operation, Padded, Pass, Precision, Program, View};
use ndpool::raw::{DType, Goal, Operand, RawPlan, Request, TapWeights};
use ndpool::{Layout, Reduction};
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
        let precision = Precision { double: false, unbounded: true };
        self.raw.program(Request { precision, padded_indices: true, ..request })
    }

    fn is(&self, reduction: Reduction) -> bool {
        self.raw.name() == reduction.name()
    }

    /// Refuses an operator that no GPU can run.
    pub fn check(&self) -> Result<()> {
        if self.raw.has_offsets() {
            return Err(unsupported!("offsets"));
        }
        if !self.raw.has_boxes() {
            return Err(unsupported!("footprints and area bins"));
        }
        let indices = self.raw.unpools().then_some(ir::IndexFormat::Index);
        let passes = self.program(Request { indices, ..Request::default() }).passes;
        if self.is(Reduction::Count) || passes.iter().any(|pass| matches!(pass.operation, Operation::Rank { .. })) {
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
            Operand::Offsets => unreachable!("a plan with offsets is refused"),
            Operand::Weights | Operand::AxisWeights | Operand::CellWeights => {
                (self.cell, computed(Goal::WeightsGradient(operand)))
            }
            Operand::Mask => {
                let kept = |(axis, _): &(usize, &usize)| request.mask.is_some_and(|full| full >> axis & 1 == 1);
                (Cell::Byte, raw.input_layout().shape().iter().enumerate().filter(kept).map(|(_, len)| len).product())
            }
        };
        Array::new(operand.name(), slot, cell, len)
    }

    pub fn dispatches(&self, job: Job, limits: &wgpu::Limits) -> Result<Vec<Dispatch>> {
        if job.indices == Cell::Index && self.raw.is_extended() {
            return Err(unsupported!("indices under a padding mode"));
        }
        if job.request.is_weighted() && !self.is(Reduction::Weighted) {
            return Err(unsupported!("a mean with weights"));
        }
        let (output, mut dispatches) = (self.array(Operand::Output, &job), Dispatches { limits, list: Vec::new() });
        if self.raw.output_layout().is_empty() && output.len > 0 && !job.request.accumulate {
            // A gradient of nothing.
            let mut shader = Shader::new(limits, 1);
            shader.bind([output.clone().written()]);
            return Ok(vec![shader.for_each(output.len, "store_output(n, 0.0);")?]);
        }
        let program = &self.program(job.request);
        let mut renderer =
            Renderer { problem: self, job, program, temporaries: HashMap::new(), padded_shape: Vec::new() };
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
    let tap_weights =
        problem.is(Reduction::Weighted).then_some(TapWeights::Dense { per_channel: false, dtype: DType::F32 });
    let job = Job { request: Request { goal, indices, tap_weights, ..Request::default() }, indices: Cell::Word };
    Ok(problem.dispatches(job, &limits)?.into_iter().map(|each| (each.source, each.threads as u64)).collect())
}

/// Writes the dispatches of one job. Its other methods are spread over this folder, by operation.
struct Renderer<'a> {
    problem: &'a Problem,
    job: Job,
    program: &'a Program,
    /// What each temporary holds, by its number, once a pass has stored to it.
    temporaries: HashMap<usize, Kind>,
    /// The most cells or windows that the pass has along each dim, and so the reach of a padded view.
    padded_shape: Vec<usize>,
}

impl Renderer<'_> {
    fn pass(&mut self, pass: &Pass, dispatches: &mut Dispatches<'_>) -> Result<()> {
        self.padded_shape = pass.axes.iter().map(|axis| axis.len.max(axis.count)).collect();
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
            Operation::Weigh { sums, weights } => self.weigh(pass, &sums.fields[0], weights, dispatches),
            Operation::Correlate { cells, upstream, weights, skips_zeros } => {
                self.correlate(pass, [cells, upstream], weights, *skips_zeros, dispatches)
            }
            Operation::ScatterAdd { values, indices, are_extremes } => {
                self.scatter_add(pass, values, indices, *are_extremes, dispatches)
            }
            Operation::Scatter { values, indices } => self.scatter(pass, values, indices, dispatches),
            Operation::Gather { source, indices } => self.gather(pass, source, indices, dispatches),
            Operation::Unpad { source, extensions } => self.unpad(pass, source, extensions, dispatches),
            Operation::Rank { .. }
            | Operation::WeighAreas { .. }
            | Operation::WeighAxes { .. }
            | Operation::RunningMean { .. } => {
                unreachable!("the plan has refused ranks and area bins, and no run has other weights")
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

    /// How many neighbours along the last dim can be loaded and stored as an aligned vector. `reads` are the pass's
    /// expressions beside those of its stores.
    fn width<'a>(&self, pass: &'a Pass, reads: impl IntoIterator<Item = &'a Expr>) -> usize {
        let (mut views, last) = (Vec::new(), pass.axes.len() - 1);
        for leaf in reads.into_iter().chain(pass.stores.iter().map(|store| &store.value)).flat_map(Expr::leaves) {
            match leaf {
                Leaf::Padded(padded) if padded.extensions[last].is_some() => return 1,
                Leaf::Load(view) | Leaf::Padded(Padded { view, .. }) => views.push(view),
                _ => {}
            }
        }
        // The gradient of weights is stored a cell at a time.
        if !matches!(pass.operation, Operation::Correlate { .. }) {
            views.extend(pass.stores.iter().map(|store| &store.view));
        }
        let fits = |&width: &isize| {
            let whole = |cells: &isize| cells % width == 0;
            let aligned = |view: &&View| {
                view.strides[last] == 1 && view.strides[..last].iter().all(whole) && whole(&self.offset(view))
            };
            [pass.axes[last].len, pass.axes[last].count].iter().all(|&len| whole(&(len as isize)))
                && views.iter().all(aligned)
        };
        [4, 2].into_iter().find(fits).filter(|_| pass.fractional.is_none()).unwrap_or(1) as usize
    }
}
