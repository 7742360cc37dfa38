//! A plan on pointers: it checks a run's operands, lowers and schedules its program, and runs that.

use super::cache;
use super::operands::RawArgs;
use crate::array::{DType, Layout, Result, invalid, require, reserve};
use crate::cpu::schedule::Executable;
use crate::cpu::schedule::Machine;
use crate::cpu::tile::arrays::Arrays;
use crate::cpu::tile::scratch::Scratch;
use crate::geometry::Footprint;
use crate::ir::{IndexFormat, Program};
use crate::lower::{Problem, Request};
use crate::op::{Goal, Operand, Operator, OperatorKind, Options, Reduction, Window};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A [`Plan`](crate::Plan) for front ends that have pointers, and learn their types at run time.
pub struct RawPlan {
    pub(super) problem: Problem,
    pub(super) machine: Machine,
    /// How a forward pass saves its argmax, if the gradient needs one.
    pub(super) picks: Option<IndexFormat>,
    executables: Executables,
    /// About what those hold.
    schedule_bytes: AtomicUsize,
    is_tiny: bool,
    may_overflow: bool,
}

/// A run is tiny if its arrays have fewer cells than this, and its windows together fewer taps than that.
const TINY_CELLS: usize = 1 << 13;
const TINY_TAPS: usize = 1 << 22;

/// The schedule of each kind of run, made when that is first run. The list only grows, so reading it takes no lock.
#[derive(Default)]
struct Executables(OnceLock<Box<(Request, Executable, Executables)>>);

// A schedule never changes once it is made, so no panic can leave one half updated.
impl UnwindSafe for Executables {}
impl RefUnwindSafe for Executables {}

impl Executables {
    fn get(&self, plan: &RawPlan, request: Request) -> &Executable {
        let new = || {
            let executable = plan.machine.schedule(&plan.program(request));
            plan.schedule_bytes.fetch_add(executable.bytes(), Relaxed);
            cache::trim();
            Box::new((request, executable, Self::default()))
        };
        let (known, executable, rest) = &**self.0.get_or_init(new);
        if *known == request { executable } else { rest.get(plan, request) }
    }
}

impl RawPlan {
    pub(super) fn new(problem: Problem, machine: Machine) -> Self {
        let picks = problem.has_argmax.then(|| problem.smallest_index_format());
        let taps = problem.geometry.footprint.as_ref().map_or_else(|| problem.window_cells(), Footprint::taps);
        let is_tiny = problem.input.len().max(problem.output.len()) < TINY_CELLS
            && problem.output.len().saturating_mul(taps) < TINY_TAPS;
        let may_overflow = !problem.output.is_empty() && problem.may_overflow();
        let (executables, schedule_bytes) = Default::default();
        Self { problem, machine, picks, executables, schedule_bytes, is_tiny, may_overflow }
    }

    /// The same, with the format of another plan's picks.
    pub(super) fn saving_like(self, other: &Self) -> Self {
        Self { picks: other.picks, ..self }
    }

    /// Whether a run is over within milliseconds, so that nothing needs to be able to interrupt it.
    pub fn is_tiny(&self) -> bool {
        self.is_tiny
    }

    pub(super) fn schedule_bytes(&self) -> usize {
        self.schedule_bytes.load(Relaxed)
    }

    /// The layout that the plan was made for.
    pub fn input_layout(&self) -> &Layout {
        &self.problem.input
    }

    /// The layout of the result.
    pub fn output_layout(&self) -> &Layout {
        &self.problem.output
    }

    /// The layout of the input's gradient, and of unpooling's indices.
    pub fn gradient_layout(&self) -> Layout {
        self.problem.input.densified()
    }

    /// The type of the result.
    pub fn output_type(&self) -> DType {
        self.problem.output_type
    }

    /// Whether this is a plan of [`Unpool`](crate::Unpool)'s.
    pub fn unpools(&self) -> bool {
        self.problem.kind.options().is_none()
    }

    /// What errors call its reduction.
    pub fn name(&self) -> &'static str {
        self.problem.kind.name()
    }

    /// Whether its windows are boxes of whole cells.
    pub fn has_boxes(&self) -> bool {
        let geometry = &self.problem.geometry;
        geometry.footprint.is_none() && !geometry.has_area_weights()
    }

    /// Whether some axis has a padding mode. A program's indices then count padded cells.
    pub fn is_extended(&self) -> bool {
        self.problem.geometry.is_extended()
    }

    /// The bytes of [`Operand::Picks`] for each output: 0 if the gradient needs no argmax, and else 1 or 8.
    pub fn saved_size(&self) -> usize {
        self.picks.map_or(0, |format| format.dtype().size())
    }

    /// What a cell along each axis adds to a pick of one byte, which counts from its window's start.
    pub fn tap_strides(&self) -> Vec<isize> {
        self.problem.tap_strides()
    }

    /// The distance between the cells that such a pick counts, along each axis.
    pub fn dilations(&self) -> Vec<usize> {
        self.problem.dilations()
    }

    /// Whether some gradient depends on the input's cells, beside that of any weights.
    pub fn needs_input(&self) -> bool {
        self.problem.needs_input
    }

    /// The passes of a run, for a back end that has kernels of its own. There are none if the result is empty.
    pub fn program(&self, request: Request) -> Program {
        if self.problem.output.is_empty() { Program::default() } else { self.problem.lower(request) }
    }

    /// The tiles and steps that a run takes, a line for each pass: for tests of coverage, and for tuning.
    pub fn explain(&self, request: Request) -> String {
        self.executables.get(self, request).to_string()
    }

    /// Those of the kinds of run that it has had.
    pub(super) fn executables(&self) -> impl Iterator<Item = &Executable> {
        std::iter::successors(self.executables.0.get(), |entry| entry.2.0.get()).map(|entry| &entry.1)
    }

    /// Either writes every cell of the output, or fails.
    ///
    /// # Safety
    /// Each array is aligned, and valid for the type and the layout that the plan [expects](Self::expects). What is
    /// written overlaps nothing else.
    pub unsafe fn run(&self, args: &RawArgs<'_>, scratch: &mut Scratch) -> Result<()> {
        let problem = &self.problem;
        let mut request = self.request(args)?;
        if let Some(offsets) = args.arrays[Operand::Offsets] {
            // SAFETY: the arrays are this function's precondition, and the request has checked the offsets' shape.
            return unsafe { self.run_by_offsets(offsets, args, scratch) };
        }
        if request.is_weighted() {
            // SAFETY: the weights are this function's precondition.
            request.precision = unsafe { self.check_weights(request, &args.arrays)? };
        }
        let mut operands = args.arrays.map(|array| array.start);
        operands[Operand::Indices] = operands[Operand::Indices].or(operands[Operand::Picks]);
        let (seed, starts) = if args.goal == Goal::Result { self.randomness(args)? } else { (0, Vec::new()) };
        let check_indices = |scratch: &mut Scratch| match operands[Operand::Indices].filter(|_| self.unpools()) {
            // SAFETY: unpooling's indices are dense, with one for each cell of the input.
            Some(indices) => unsafe { self.check_unpooling_indices(indices, scratch) },
            None => Ok(()),
        };
        if !args.disposable || problem.output.is_empty() {
            check_indices(scratch)?;
        }
        if problem.output.is_empty() {
            let (dtype, cells) = self.goal_size(request);
            if let Some(gradient) = operands[Operand::Output].filter(|_| !args.accumulate) {
                // SAFETY: that is the size of the output, which is dense.
                unsafe { gradient.write_bytes(0, cells * dtype.size()) };
            }
            return Ok(());
        }
        if !args.disposable && (self.may_overflow || problem.may_find_empty_windows(request)) {
            // SAFETY: the arrays are this function's precondition.
            return unsafe { self.run_aside(args, scratch) };
        }
        if let Some(output) = operands[Operand::Output].filter(|_| args.disposable) {
            let (dtype, cells) = self.goal_size(request);
            self.machine.advise_huge_pages(output, cells * dtype.size());
        }
        let arrays = Arrays { operands, seed, starts: &starts, ..Arrays::default() };
        let repairs = request.goal == Goal::Result;
        // SAFETY: the verifier has seen that the program stays inside the layouts which the caller vouches for.
        while let Some(stopped) = unsafe { self.executables.get(self, request).attempt(&arrays, scratch, repairs)? } {
            check_indices(scratch)?;
            // SAFETY: they are the same arrays.
            if unsafe { self.repair(request, self.executables.get(self, request), &stopped, &arrays, scratch)? } {
                break;
            }
            request.precision = problem
                .next_precision(request)
                .ok_or_else(|| invalid!("indices changed while they were being read"))?;
        }
        let writes_indices =
            (request.goal, request.indices) == (Goal::Result, Some(IndexFormat::Index)) && !self.unpools();
        if let Some(indices) = operands[Operand::Indices].filter(|_| writes_indices) {
            // SAFETY: the run has written an index for each result, and they are dense.
            self.renumber(unsafe { std::slice::from_raw_parts_mut(indices.cast(), problem.output.len()) })?;
        }
        Ok(())
    }

    /// Pools integers into memory of its own, so that an overflow or an empty window leaves the output as it was.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    unsafe fn run_aside(&self, args: &RawArgs<'_>, scratch: &mut Scratch) -> Result<()> {
        let bytes = self.problem.output.len() * self.problem.output_type.size();
        let mut aside = reserve::<u64>(bytes.div_ceil(size_of::<u64>()))?;
        let output = args.arrays[Operand::Output].expect("a run has an output").start;
        // SAFETY: both the output and `aside` have room for the results, and a run that succeeds writes all.
        unsafe {
            self.run(&RawArgs { disposable: true, ..args.with(Operand::Output, aside.as_mut_ptr()) }, scratch)?;
            output.copy_from_nonoverlapping(aside.as_ptr().cast(), bytes);
        }
        Ok(())
    }

    /// The type of what a run computes, and its number of cells.
    pub fn goal_size(&self, request: Request) -> (DType, usize) {
        let problem = &self.problem;
        match request.goal {
            Goal::Result => (problem.output_type, problem.output.len()),
            Goal::InputGradient => (problem.input_type, problem.input.len()),
            Goal::WeightsGradient(weights) => {
                (problem.input_type, problem.weights(weights, request).map_or(0, |(_, own)| own.len()))
            }
            Goal::PGradient => (DType::F64, 1),
        }
    }

    /// Refuses indices that unpooling would. There must be one for each cell of its input.
    pub fn check_index_values(&self, indices: &[i64]) -> Result<()> {
        assert_eq!(indices.len(), self.problem.input.len());
        // SAFETY: there is an index for each cell of the input, as was just asserted.
        Scratch::with_local(|scratch| unsafe { self.check_unpooling_indices(indices.as_ptr().cast(), scratch) })
    }

    /// # Safety
    /// `indices` has an aligned `i64` for each cell of the input.
    unsafe fn check_unpooling_indices(&self, indices: *const u8, scratch: &mut Scratch) -> Result<()> {
        if self.problem.input.is_empty() {
            return Ok(());
        }
        // Read as unsigned, a negative index is larger than any other.
        let search = Operator::new(OperatorKind::Pool(Options::new(Reduction::Max)), Window::global());
        let search = search.plan(&[self.problem.input.len()], [1].into_iter(), (DType::U64, None))?;
        let mut largest = 0u64;
        // SAFETY: the search reads just those indices, and has one result.
        unsafe { search.run(&RawArgs::new(indices, (&raw mut largest).cast()), scratch)? };
        let size: Vec<usize> = self.problem.geometry.pooled.iter().map(|(_, axis)| axis.count).collect();
        let cells: usize = size.iter().product();
        require!(
            largest < cells as u64,
            "indices holds {}, which is outside the {cells} cells of output_size {size:?}",
            largest as i64
        );
        Ok(())
    }
}
