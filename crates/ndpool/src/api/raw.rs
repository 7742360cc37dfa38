//! A plan whose element types are values. It has all the code, so that users' crates compile none of it.

pub(crate) mod describe;
mod part;
pub(crate) mod pyramid;

use super::Extras;
use super::pool::Pool;
use crate::element::DType;
use crate::error::{Result, invalid, mismatch, require};
use crate::geometry::Geometry;
use crate::layout::Layout;
use crate::plan::builder::Program;
use crate::recipe::{Goal, Job, PickFormat, Problem};
use crate::reduction::{Formula, Reduction};
use crate::simd::Isa;
use crate::tile::{self, Arrays, Scratch};
use crate::window::Window;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

/// A [`Plan`](crate::Plan) for front ends that have pointers, and learn their types at run time.
pub struct RawPlan {
    problem: Problem,
    programs: Programs,
    /// For unpooling: finds the largest of the indices, read as unsigned.
    largest_index: Option<Box<RawPlan>>,
}

/// The program of each job, made when it is first run. It is a list that only grows, so that reading takes no lock.
#[derive(Default)]
struct Programs(OnceLock<Box<(Job, Program, Programs)>>);

impl Programs {
    fn get(&self, problem: &Problem, job: Job) -> &Program {
        let (known, program, rest) = &**self.0.get_or_init(|| Box::new((job, problem.program(job), Self::default())));
        if *known == job { program } else { rest.get(problem, job) }
    }
}

/// Which cell each window chose, laid out like the result. Unpooling's are laid out like its input, but dense.
#[derive(Clone, Copy, Debug)]
pub enum RawPicks {
    /// There are none.
    None,
    /// As indices.
    Indices(*mut i64),
    /// In [`RawPlan::saved_size`] bytes each.
    Saved(*mut u8),
}

/// The operands of a run. Each pointer is to the cell whose indices are all 0.
#[derive(Clone, Copy, Debug)]
pub struct RawArgs<'a> {
    /// What to compute.
    pub goal: Goal,
    /// A backward pass may leave it null unless the plan [needs it](RawPlan::needs_input).
    pub input: *const u8,
    /// The result, or the gradient: dense and in the input's order, like the weights, or one `f64`.
    pub output: *mut u8,
    /// Written by a forward pass, and read by a backward pass and by unpooling.
    pub picks: RawPicks,
    /// The gradient of the result, laid out like it.
    pub upstream: *const u8,
    /// Whether a gradient is added to the output.
    pub accumulate: bool,
    /// Whether the output holds nothing yet, so that a run that fails may have written to it.
    pub disposable: bool,
    /// The rest.
    pub extras: Extras<'a>,
}

// SAFETY: only `RawPlan::run` follows the pointers, and its caller vouches for them.
unsafe impl Sync for RawArgs<'_> {}

impl RawArgs<'_> {
    /// The operands of a plain forward pass.
    pub fn new(input: *const u8, output: *mut u8) -> Self {
        Self {
            goal: Goal::Result,
            input,
            output,
            picks: RawPicks::None,
            upstream: null(),
            accumulate: false,
            disposable: false,
            extras: Extras::default(),
        }
    }
}

impl RawPlan {
    /// `input` has been checked.
    pub(super) fn new(
        formula: Option<Formula>,
        geometry: Geometry,
        input: Layout,
        [input_type, output_type]: [DType; 2],
        isa: Isa,
    ) -> Result<Self> {
        let output = Layout::dense(&geometry.output_shape, input.memory_order().into_iter());
        output.check("result")?;
        let search =
            || Pool::max(Window::global()).raw_plan(Layout::row_major(&[input.len()]), DType::U64, None).map(Box::new);
        let largest_index = (formula.is_none() && !input.is_empty()).then(search).transpose()?;
        let problem = Problem { formula, geometry, input, output, input_type, output_type, isa, part: None };
        Ok(Self { problem, programs: Programs::default(), largest_index })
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

    /// The layout that a mask of this shape must have: dense, with its axes in the input's order.
    pub fn mask_layout(&self, shape: &[usize]) -> Result<Layout> {
        self.problem.check_mask(shape).map(|full| self.problem.mask_layout(full))
    }

    /// The type of the result.
    pub fn output_type(&self) -> DType {
        self.problem.output_type
    }

    /// Whether this is a plan of [`Unpool`](crate::Unpool)'s.
    pub fn unpools(&self) -> bool {
        self.problem.formula.is_none()
    }

    /// The bytes for each output that a backward pass needs saved: 0, 1 or 8.
    pub fn saved_size(&self) -> usize {
        match self.problem.smallest_pick() {
            _ if !self.problem.formula.is_some_and(|formula| formula.picks()) => 0,
            PickFormat::Byte => 1,
            PickFormat::Index => size_of::<i64>(),
        }
    }

    /// Whether some gradient depends on the input's cells.
    pub fn needs_input(&self) -> bool {
        self.problem.formula.is_some_and(|formula| formula.needs_input())
    }

    /// Refuses a gradient that the operator does not have.
    pub fn check_goal(&self, goal: Goal) -> Result<()> {
        let (problem, dtype) = (&self.problem, self.problem.input_type);
        match goal {
            Goal::Result => Ok(()),
            _ if !dtype.is_float() => Err(mismatch!("gradients are for floats, but the input is {dtype}")),
            Goal::WeightsGradient if !problem.is(Reduction::Weighted) => {
                Err(mismatch!("only weighted has a gradient of weights, not {}", problem.name()))
            }
            Goal::PGradient if !problem.is(Reduction::Gem) => {
                Err(mismatch!("only gem has a gradient of p, not {}", problem.name()))
            }
            _ => Ok(()),
        }
    }

    /// Refuses a reduction that has no indices.
    pub fn check_indices(&self) -> Result<()> {
        match self.problem.formula {
            Some(formula) if !formula.reduction.is_extreme() => {
                Err(mismatch!("return_indices is an option of max and min, not of {}", formula.reduction))
            }
            _ => Ok(()),
        }
    }

    /// Refuses weights that have the right number of cells, perhaps, but the wrong shape.
    pub fn check_weights_shape(&self, shape: &[usize]) -> Result<()> {
        self.problem.check_weights_shape(shape)
    }

    /// The tiles and steps that a forward pass takes, a line for each sweep: for tests of coverage, and for tuning.
    pub fn explain(&self, with_indices: bool) -> String {
        let job = Job { picks: with_indices.then_some(PickFormat::Index), ..Job::default() };
        let sweeps = if self.problem.output.is_empty() { vec![] } else { self.problem.program(job).sweeps };
        sweeps.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")
    }

    /// Either writes every cell of the output, or fails.
    ///
    /// # Safety
    /// Each pointer that the goal uses is aligned, and valid for its layout and type. What is written overlaps
    /// nothing else.
    pub unsafe fn run(&self, args: &RawArgs<'_>, scratch: &mut Scratch) -> Result<()> {
        let (problem, RawArgs { goal, input, output, upstream, accumulate, extras, .. }) = (&self.problem, *args);
        self.check_goal(goal)?;
        let weights_per_channel = problem.check_weights(extras.weights)?;
        let mask = extras.mask.map(|mask| problem.check_mask(mask.shape)).transpose()?;
        let (format, picks) = self.check_picks(args)?;
        let (seed, starts) = if goal == Goal::Result { problem.randomness(&extras)? } else { (0, Vec::new()) };
        // SAFETY: unpooling's indices are dense, with a cell for each of the input's.
        let check_indices = |scratch: &mut Scratch| unsafe { self.check_unpooling_indices(picks, scratch) };
        if !args.disposable || problem.output.is_empty() {
            check_indices(scratch)?;
        }
        if problem.output.is_empty() {
            let bytes = match goal {
                _ if accumulate || goal == Goal::Result => 0,
                Goal::WeightsGradient => extras.weights.map_or(0, |(_, len)| len) * problem.input_type.size(),
                Goal::PGradient => size_of::<f64>(),
                _ => problem.input.len() * problem.input_type.size(),
            };
            // SAFETY: that is the size of the gradient, which is dense.
            unsafe { output.write_bytes(0, bytes) };
            return Ok(());
        }
        let weights = extras.weights.map_or(null(), |(start, _)| start);
        let arrays =
            Arrays { input, output, picks, upstream, weights, mask: extras.mask.map_or(null(), |mask| mask.start) };
        let mut job = Job { goal, picks: format, accumulate, weights_per_channel, mask, attempt: 0 };
        // SAFETY: the program was made for this plan's layouts, and for the operands that were just checked.
        while !unsafe { tile::run(self.programs.get(problem, job), &arrays, seed, &starts, scratch)? } {
            check_indices(scratch)?;
            require!(!self.unpools(), "indices changed while they were being read");
            job.attempt += 1;
        }
        // SAFETY: the run has written any indices that it was given.
        unsafe { self.renumber_in_whole(args.picks) };
        Ok(())
    }

    fn check_picks(&self, args: &RawArgs<'_>) -> Result<(Option<PickFormat>, *mut u8)> {
        match args.picks {
            RawPicks::Indices(indices) => self.check_indices().map(|()| (Some(PickFormat::Index), indices.cast())),
            _ if self.unpools() => Err(mismatch!("unpooling needs indices")),
            _ if self.saved_size() == 0 => Ok((None, null_mut())),
            RawPicks::Saved(saved) => Ok((Some(self.problem.smallest_pick()), saved)),
            RawPicks::None if args.goal == Goal::Result => Ok((None, null_mut())),
            RawPicks::None => {
                Err(mismatch!("the gradient of {} needs what its forward pass saved", self.problem.name()))
            }
        }
    }

    unsafe fn check_unpooling_indices(&self, indices: *const u8, scratch: &mut Scratch) -> Result<()> {
        let (Some(search), mut largest) = (&self.largest_index, 0u64) else { return Ok(()) };
        // SAFETY: passed on.
        unsafe { search.run(&RawArgs::new(indices, (&raw mut largest).cast()), scratch)? };
        let size: Vec<usize> = self.problem.geometry.pooled.iter().map(|(_, axis)| axis.count).collect();
        let cells: usize = size.iter().product();
        if largest >= cells as u64 {
            return Err(invalid!(
                "indices holds {}, which is outside the {cells} cells of output_size {size:?}",
                largest as i64
            ));
        }
        Ok(())
    }
}
