//! An operator made ready for one layout on one GPU, and the checks of its buffers.

use super::args::{Args, BackwardArgs, Picks, Weights};
use crate::array::{Array, Cell, Slot};
use crate::error::{Error, Result, invalid, mismatch};
use crate::frame::{extent, product};
use crate::gpu::{Gpu, lock};
use crate::memory::{check_buffer, padded_bytes};
use crate::program::Program;
use crate::recipe::{Job, Problem};
use ndpool::raw::{DType, Goal, Operator, RawPlan};
use ndpool::{Element, Layout, Pool, Unpool};
use std::fmt;
use std::sync::{Arc, Mutex};
use wgpu::{Buffer, BufferUsages, CommandEncoder};

/// An operator made ready for one layout and element type on one [`Gpu`].
///
/// It compiles the shaders of each kind of pass when that is first recorded. It holds no data, and many threads may
/// record it at once.
pub struct Plan {
    gpu: Gpu,
    problem: Problem,
    programs: Mutex<Vec<(Job, Arc<Program>)>>,
}

impl Gpu {
    /// Makes ready to pool buffers of `f32` or [`f16`](ndpool::f16) that have this layout.
    pub fn plan<T: Element>(&self, pool: &Pool, layout: &Layout) -> Result<Plan> {
        self.adopt(pool.raw_plan(layout.clone(), T::DTYPE, None)?, T::DTYPE)
    }

    /// Makes ready to unpool buffers that have this layout. A run takes its indices from [`Args::at`].
    pub fn plan_unpool<T: Element>(&self, unpool: &Unpool, layout: &Layout) -> Result<Plan> {
        self.adopt(unpool.raw_plan(layout.clone(), T::DTYPE)?, T::DTYPE)
    }

    fn adopt(&self, raw: RawPlan, dtype: DType) -> Result<Plan> {
        let description = raw.describe().map_err(Error::Unsupported)?;
        let problem = Problem { raw, description, cell: Cell::of(dtype, self.device().features())? };
        Ok(Plan { gpu: self.clone(), problem, programs: Mutex::default() })
    }
}

/// The buffers of a recording, each checked as it is added.
#[derive(Default)]
struct Operands<'a> {
    named: Vec<(&'static str, &'a Buffer, bool)>,
    slots: Vec<(Slot, &'a Buffer)>,
}

impl<'a> Operands<'a> {
    fn check(&mut self, name: &'static str, buffer: &'a Buffer, bytes: u64, written: bool) -> Result<()> {
        check_buffer(name, buffer, bytes, BufferUsages::STORAGE)?;
        if let Some((other, ..)) = self.named.iter().find(|&&(_, other, too)| other == buffer && (written || too)) {
            return Err(invalid!(
                "the {name} and the {other} are in one buffer, but one that is written needs its own"
            ));
        }
        self.named.push((name, buffer, written));
        Ok(())
    }

    fn add(&mut self, array: Array, buffer: &'a Buffer, written: bool) -> Result<()> {
        self.slots.push((array.slot, buffer));
        self.check(array.name, buffer, array.bytes(), written)
    }
}

impl Plan {
    /// As [`ndpool::Plan::output_layout`].
    pub fn output_layout(&self) -> &Layout {
        self.problem.raw.output_layout()
    }

    /// As [`ndpool::Plan::gradient_layout`].
    pub fn gradient_layout(&self) -> Layout {
        self.problem.raw.gradient_layout()
    }

    /// The size of a buffer for [`Args::saving`]. It is 0 for a reduction that picks no cell.
    pub fn saved_bytes(&self) -> usize {
        if self.problem.raw.saved_size() == 0 { 0 } else { self.output_layout().len() * Cell::Word.size() }
    }

    /// Records a forward pass. If it fails, it has recorded nothing.
    pub fn record(&self, encoder: &mut CommandEncoder, args: Args<'_>) -> Result<()> {
        let (raw, mut operands) = (&self.problem.raw, Operands::default());
        let picks = match (args.picks, raw.unpools()) {
            (Picks::At(indices), true) => Picks::Indices(indices),
            (Picks::At(_), false) => return Err(mismatch!("only unpooling reads indices")),
            (_, true) => Picks::None,
            (picks, false) => picks,
        };
        self.add_input(&mut operands, args.input)?;
        let weights = self.add_weights(&mut operands, args.weights)?;
        let picks = self.add_picks(&mut operands, picks, !raw.unpools())?;
        let job = Job { goal: Goal::Result, picks, accumulate: false, weights };
        operands.add(self.problem.output(&job), args.output, true)?;
        let (seed, starts) = raw.randomness(&args.random.extras())?;

        let program = self.program(job)?;
        let words: Vec<u32> = match self.problem.description.operator {
            Operator::Draw => vec![seed as u32, (seed >> 32) as u32],
            _ => starts.into_iter().map(|start| start as u32).collect(),
        };
        // A buffer of its own, since the plan may be recorded again before this is submitted.
        let randomness = (!words.is_empty()).then(|| self.gpu.upload(&words)).transpose()?;
        let mut slots = operands.slots;
        slots.extend(randomness.as_ref().map(|buffer| (Slot::Randomness, buffer)));
        self.gpu.record(encoder, &[(program, slots)])
    }

    /// Records a backward pass. If it fails, it has recorded nothing.
    pub fn record_backward(&self, encoder: &mut CommandEncoder, args: BackwardArgs<'_>) -> Result<()> {
        let (Problem { raw, cell, .. }, mut operands) = (&self.problem, Operands::default());
        let upstream = Array::new("upstream gradient", Slot::Upstream, *cell, self.output_layout().len());
        operands.add(upstream, args.upstream, false)?;
        match args.input {
            Some(input) => self.add_input(&mut operands, input)?,
            None if raw.needs_input() => return Err(mismatch!("this gradient needs the forward pass's input")),
            None => {}
        }
        let weights = self.add_weights(&mut operands, args.weights)?;
        let picks = self.add_picks(&mut operands, args.picks, false)?;
        if picks.is_none() && raw.saved_size() > 0 {
            return Err(mismatch!("this gradient needs what its forward pass saved"));
        }

        let goals = [
            (Goal::InputGradient, "gradient"),
            (Goal::WeightsGradient, "gradient of the weights"),
            (Goal::PGradient, "gradient of p"),
        ];
        let mut jobs = Vec::new();
        for ((goal, name), gradient) in goals.into_iter().zip(args.gradients) {
            let Some(gradient) = gradient else { continue };
            let job = Job { goal, picks, accumulate: args.accumulate, weights };
            raw.check_goal(goal)?;
            operands.check(name, gradient, self.problem.output(&job).bytes(), true)?;
            jobs.push((job, [&operands.slots[..], &[(Slot::Output, gradient)]].concat()));
        }
        let runs = jobs.into_iter().map(|(job, slots)| Ok((self.program(job)?, slots))).collect::<Result<Vec<_>>>()?;
        self.gpu.record(encoder, &runs)
    }

    /// Refuses indices that lie outside unpooling's result, as the CPU does. They need the usage `COPY_SRC` too. It
    /// submits a search and waits for its verdict.
    pub fn check_indices(&self, indices: &Buffer) -> Result<()> {
        let (gpu, raw) = (&self.gpu, &self.problem.raw);
        if !raw.unpools() {
            return Err(mismatch!("only unpooling reads indices"));
        }
        let len = raw.input_layout().len();
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC;
        check_buffer("indices", indices, padded_bytes(len, Cell::Index.size()), usage)?;
        if len == 0 {
            return Ok(());
        }
        let (search, found) =
            (gpu.compile(vec![self.problem.stray_search(&gpu.shared.limits)?])?, gpu.allocate::<u32>(1)?);
        gpu.submit(|encoder| gpu.record(encoder, &[(search, vec![(Slot::Picks, indices), (Slot::Output, &found)])]))?;
        if gpu.download::<u32>(&found, 1)? != [0] {
            raw.check_index_values(&gpu.download(indices, len)?)?;
        }
        Ok(())
    }

    fn add_input<'a>(&self, operands: &mut Operands<'a>, input: &'a Buffer) -> Result<()> {
        let Problem { raw, cell, .. } = &self.problem;
        operands.add(Array::new("input", Slot::Input, *cell, extent(raw.input_layout())), input, false)?;
        Ok(raw.check_input_len(usize::try_from(input.size()).unwrap_or(usize::MAX) / cell.size())?)
    }

    fn add_weights<'a>(&self, operands: &mut Operands<'a>, weights: Weights<'a>) -> Result<(usize, bool)> {
        let per_channel = self.problem.raw.weights_are_per_channel(weights.map(|(_, shape)| shape))?;
        let Some((buffer, shape)) = weights else { return Ok((0, false)) };
        let len = product(shape.iter().copied());
        operands.add(Array::new("weights", Slot::Weights, self.problem.cell, len), buffer, false)?;
        Ok((len, per_channel))
    }

    /// Returns how the picks are stored, if the pass has any.
    fn add_picks<'a>(&self, operands: &mut Operands<'a>, picks: Picks<'a>, written: bool) -> Result<Option<Cell>> {
        let raw = &self.problem.raw;
        let (name, buffer, cell) = match picks {
            Picks::Indices(indices) => raw.check_indices().map(|()| ("indices", indices, Cell::Index))?,
            _ if raw.unpools() => return Err(mismatch!("unpooling needs indices")),
            Picks::Saved(saved) if raw.saved_size() > 0 => ("saved picks", saved, Cell::Word),
            _ => return Ok(None),
        };
        let len = if raw.unpools() { raw.input_layout() } else { raw.output_layout() }.len();
        operands.add(Array::new(name, Slot::Picks, cell, len), buffer, written)?;
        Ok(Some(cell))
    }

    fn program(&self, job: Job) -> Result<Arc<Program>> {
        let mut programs = lock(&self.programs);
        if let Some((_, program)) = programs.iter().find(|(known, _)| *known == job) {
            return Ok(program.clone());
        }
        let program = self.gpu.compile(self.problem.passes(job, &self.gpu.shared.limits)?)?;
        programs.push((job, program.clone()));
        Ok(program)
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan").field("gpu", &self.gpu).field("output", self.output_layout()).finish_non_exhaustive()
    }
}
