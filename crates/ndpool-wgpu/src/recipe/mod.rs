//! What each operator computes, forward and backward, in terms of sweeps.

mod extremes;
mod powers;
mod totals;
mod unpool;

use crate::array::{Array, Cell, Mode, Slot};
use crate::error::Result;
use crate::frame::{Frame, extent, product};
use crate::shader::{Pass, Shader};
use crate::sweep::Passes;
use ndpool::raw::{Description, Goal, Operator, RawPlan};

/// One kind of run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Job {
    pub goal: Goal,
    /// How the picks are stored, if there are any.
    pub picks: Option<Cell>,
    /// Whether a gradient is added to what its buffer holds.
    pub accumulate: bool,
    /// How many weights there are, and whether they are per channel.
    pub weights: (usize, bool),
}

/// An operator on one layout and type.
pub(crate) struct Problem {
    pub raw: RawPlan,
    pub description: Description,
    pub cell: Cell,
}

impl Problem {
    /// The array that a job computes.
    pub fn output(&self, job: &Job) -> Array {
        let (cell, len) = match job.goal {
            Goal::Result => (self.cell, self.raw.output_layout().len()),
            Goal::InputGradient => (self.cell, self.raw.input_layout().len()),
            Goal::WeightsGradient => (self.cell, job.weights.0),
            Goal::PGradient => (Cell::F32, 1),
        };
        let mode = if job.accumulate { Mode::Add } else { Mode::Write };
        Array { mode, ..Array::new("output", Slot::Output, cell, len) }
    }

    pub fn passes(&self, job: Job, limits: &wgpu::Limits) -> Result<Vec<Pass>> {
        if self.raw.output_layout().is_empty() {
            return zeros(self.output(&job), limits);
        }
        let frame = Frame::new(&self.description, self.raw.input_layout(), self.raw.output_layout())?;
        let (cook, mut passes) = (Cook { problem: self, frame, job }, Passes { limits, list: Vec::new() });
        match self.description.operator {
            Operator::Max | Operator::Min | Operator::MaxNorm | Operator::Draw => cook.picking(&mut passes),
            Operator::Sum | Operator::Mean { .. } => cook.total(&mut passes),
            Operator::Weighted => cook.weighted(&mut passes),
            Operator::Lp { p } => cook.powers(&mut passes, p, None),
            Operator::Gem { p, eps } => cook.powers(&mut passes, p, Some(eps)),
            Operator::Expectation => cook.powers(&mut passes, 2.0, Some(0.0)),
            Operator::Unpool => cook.unpool(&mut passes),
        }?;
        Ok(passes.list)
    }
}

/// A gradient of nothing.
fn zeros(output: Array, limits: &wgpu::Limits) -> Result<Vec<Pass>> {
    if output.len == 0 || output.mode == Mode::Add {
        return Ok(Vec::new());
    }
    let mut shader = Shader::new(limits, 1);
    shader.bind([output]);
    Ok(vec![shader.for_each(output.len, "store_output(n, 0.0);")?])
}

/// Writes the passes of one job. Its methods are spread over this folder, by reduction.
struct Cook<'a> {
    problem: &'a Problem,
    frame: Frame,
    job: Job,
}

impl Cook<'_> {
    fn operator(&self) -> Operator {
        self.problem.description.operator
    }

    fn windows(&self) -> usize {
        product(self.frame.counts())
    }

    /// Binds the input, and returns an expression for its cell at `spot`.
    fn input(&self, shader: &mut Shader<'_>, spot: &str) -> String {
        shader.bind([Array::new("input", Slot::Input, self.problem.cell, extent(self.problem.raw.input_layout()))]);
        format!("load_input(input_at({spot}))")
    }

    /// Binds the gradient of the result, and returns an expression for its cell at `spot`.
    fn upstream(&self, shader: &mut Shader<'_>, spot: &str) -> String {
        shader.bind([Array::new("upstream", Slot::Upstream, self.problem.cell, self.windows())]);
        format!("load_upstream(window_at({spot}))")
    }

    /// Binds the result or the input's gradient, and returns a statement that stores its cell at `here`.
    fn store(&self, shader: &mut Shader<'_>, value: &str) -> String {
        shader.bind([self.problem.output(&self.job)]);
        let at = if self.job.goal == Goal::InputGradient { "cell_at" } else { "window_at" };
        format!("store_output({at}(here), {value});")
    }
}
