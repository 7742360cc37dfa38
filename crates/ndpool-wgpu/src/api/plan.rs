//! An operator made ready for one layout on one GPU, and the checks of its buffers.

use super::args::{Args, BackwardArgs, Picks, Shaped};
use crate::array::{Cell, Slot};
use crate::error::{Result, invalid, mismatch};
use crate::gpu::{Gpu, lock};
use crate::memory::{check_buffer, padded_bytes};
use crate::pipeline::Compiled;
use crate::render::{Job, Problem};
use ndpool::raw::ir::IndexFormat;
use ndpool::raw::{ByOperand, DType, Goal, Operand, RawArgs, RawArray, RawPlan, Request};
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
    programs: Mutex<Vec<(Job, Arc<Compiled>)>>,
}

impl Gpu {
    /// Makes ready to pool buffers of `f32` or [`f16`](ndpool::f16) that have this layout.
    pub fn plan<T: Element>(&self, pool: &Pool, layout: &Layout) -> Result<Plan> {
        self.adopt(pool.raw_plan(layout, T::DTYPE, None)?, T::DTYPE)
    }

    /// Makes ready to unpool buffers that have this layout. A run takes its indices from [`Args::at`].
    pub fn plan_unpool<T: Element>(&self, unpool: &Unpool, layout: &Layout) -> Result<Plan> {
        self.adopt(unpool.raw_plan(layout, T::DTYPE)?, T::DTYPE)
    }

    fn adopt(&self, raw: Arc<RawPlan>, dtype: DType) -> Result<Plan> {
        let problem = Problem { raw, cell: Cell::of(dtype, self.device().features())? };
        problem.check()?;
        Ok(Plan { gpu: self.clone(), problem, programs: Mutex::default() })
    }
}

/// The buffers of a recording, each with its shape if the plan leaves that open.
type Buffers<'a> = ByOperand<(&'a Buffer, &'a [usize])>;

fn buffers<'a>(input: Option<&'a Buffer>, picks: Picks<'a>, weights: Shaped<'a>, mask: Shaped<'a>) -> Buffers<'a> {
    let buffers = Buffers::default()
        .with(Operand::Input, input.map(|input| (input, &[][..])))
        .with(Operand::Weights, weights)
        .with(Operand::Mask, mask);
    match picks {
        Picks::Indices(indices) | Picks::At(indices) => buffers.with(Operand::Indices, (indices, &[][..])),
        Picks::Saved(picks) => buffers.with(Operand::Picks, (picks, &[][..])),
        Picks::None => buffers,
    }
}

/// The operands as the core checks them, which follows no pointer.
fn raw_args<'a>(buffers: &Buffers<'a>) -> RawArgs<'a> {
    RawArgs { arrays: buffers.map(|&(_, shape)| RawArray::new(std::ptr::null::<u8>(), shape)), ..RawArgs::default() }
}

/// The buffers that a recording has so far: each with its name, and whether it is written.
type Used<'a> = Vec<(&'static str, &'a Buffer, bool)>;

impl Plan {
    /// As [`ndpool::Plan::output_layout`].
    pub fn output_layout(&self) -> &Layout {
        self.problem.raw.output_layout()
    }

    /// As [`ndpool::Plan::gradient_layout`].
    pub fn gradient_layout(&self) -> Layout {
        self.problem.raw.gradient_layout()
    }

    /// As [`ndpool::Plan::mask_layout`].
    pub fn mask_layout(&self, shape: &[usize]) -> Result<Layout> {
        Ok(self.problem.raw.expects(Operand::Mask, shape)?.1)
    }

    /// The size of a buffer for [`Args::saving`]. It is 0 for a reduction that picks no cell.
    pub fn saved_bytes(&self) -> usize {
        if self.problem.raw.saved_size() == 0 { 0 } else { self.output_layout().len() * Cell::Word.size() }
    }

    /// Records a forward pass. If it fails, it has recorded nothing.
    pub fn record(&self, encoder: &mut CommandEncoder, args: Args<'_>) -> Result<()> {
        let raw = &self.problem.raw;
        let picks = match (args.picks, raw.unpools()) {
            (Picks::At(_), false) => return Err(mismatch!("only unpooling reads indices")),
            (Picks::Indices(_) | Picks::Saved(_), true) => Picks::None,
            (picks, _) => picks,
        };
        let buffers =
            buffers(Some(args.input), picks, args.weights, args.mask).with(Operand::Output, (args.output, &[][..]));
        let operands = RawArgs { seed: args.seed, samples: args.samples, ..raw_args(&buffers) };
        let (job, mut slots) = self.job(&operands, &buffers, &mut Vec::new())?;
        let (seed, starts) = raw.randomness(&operands)?;

        let program = self.program(job)?;
        let words: Vec<u32> = match raw.fresh_seed() {
            Some(_) if starts.is_empty() => vec![seed as u32, (seed >> 32) as u32],
            _ => starts.into_iter().map(|start| start as u32).collect(),
        };
        // A buffer of its own, since the plan may be recorded again before this is submitted.
        let randomness = (!words.is_empty()).then(|| self.gpu.upload(&words)).transpose()?;
        slots.extend(randomness.as_ref().map(|buffer| (Slot::Randomness, buffer)));
        self.gpu.record(encoder, &[(program, slots)])
    }

    /// Records a backward pass. If it fails, it has recorded nothing.
    pub fn record_backward(&self, encoder: &mut CommandEncoder, args: BackwardArgs<'_>) -> Result<()> {
        let buffers =
            buffers(args.input, args.picks, args.weights, args.mask).with(Operand::Upstream, (args.upstream, &[][..]));
        let (mut used, mut jobs) = (Vec::new(), Vec::new());
        for (goal, gradient) in [Goal::InputGradient, Goal::WeightsGradient(Operand::Weights), Goal::PGradient]
            .into_iter()
            .zip(args.gradients)
        {
            let Some(gradient) = gradient else { continue };
            let buffers = buffers.with(Operand::Output, (gradient, &[][..]));
            jobs.push(self.job(
                &RawArgs { goal, accumulate: args.accumulate, ..raw_args(&buffers) },
                &buffers,
                &mut used,
            )?);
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
        gpu.submit(|encoder| {
            gpu.record(
                encoder,
                &[(search, vec![(Slot::Operand(Operand::Indices), indices), (Slot::Operand(Operand::Output), &found)])],
            )
        })?;
        if gpu.copy_to_host::<u32>(&found, 1)? != [0] {
            raw.check_index_values(&gpu.copy_to_host(indices, len)?)?;
        }
        Ok(())
    }

    /// Checks the operands of a job, and gives each buffer its slot.
    fn job<'a>(
        &self,
        args: &RawArgs<'_>,
        buffers: &Buffers<'a>,
        used: &mut Used<'a>,
    ) -> Result<(Job, Vec<(Slot, &'a Buffer)>)> {
        let (Problem { raw, cell }, mut slots) = (&self.problem, Vec::new());
        let request = raw.request(args)?;
        // Saved picks are indices too, in a word each.
        let request = Request { indices: request.indices.map(|_| IndexFormat::Index), ..request };
        let job = Job { request, indices: if buffers[Operand::Indices].is_some() { Cell::Index } else { Cell::Word } };
        for (operand, &(buffer, _)) in
            buffers.iter().filter(|&(operand, _)| operand != Operand::Picks || request.indices.is_some())
        {
            let records_argmax = request.goal == Goal::Result && !raw.unpools();
            let (name, written) = match (operand, request.goal) {
                (Operand::Output, Goal::Result) => ("output", true),
                (Operand::Output, Goal::InputGradient) => ("gradient", true),
                (Operand::Output, Goal::WeightsGradient(_)) => ("gradient of the weights", true),
                (Operand::Output, Goal::PGradient) => ("gradient of p", true),
                (Operand::Upstream, _) => ("upstream gradient", false),
                (Operand::Indices, _) => ("indices", records_argmax),
                (Operand::Picks, _) => ("saved picks", records_argmax),
                _ => (operand.name(), false),
            };
            check_buffer(name, buffer, self.problem.array(operand, &job).bytes(), BufferUsages::STORAGE)?;
            if operand == Operand::Input {
                raw.check_input_len(usize::try_from(buffer.size()).unwrap_or(usize::MAX) / cell.size())?;
            }
            if let Some((other, ..)) = used.iter().find(|&&(_, other, too)| other == buffer && (written || too)) {
                return Err(invalid!(
                    "the {name} and the {other} are in one buffer, but one that is written needs its own"
                ));
            }
            used.push((name, buffer, written));
            slots.push((Slot::Operand(if operand == Operand::Picks { Operand::Indices } else { operand }), buffer));
        }
        Ok((job, slots))
    }

    fn program(&self, job: Job) -> Result<Arc<Compiled>> {
        let mut programs = lock(&self.programs);
        if let Some((_, program)) = programs.iter().find(|(known, _)| *known == job) {
            return Ok(program.clone());
        }
        let program = self.gpu.compile(self.problem.dispatches(job, &self.gpu.shared.limits)?)?;
        programs.push((job, program.clone()));
        Ok(program)
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan").field("gpu", &self.gpu).field("output", self.output_layout()).finish_non_exhaustive()
    }
}
