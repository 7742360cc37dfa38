//! The levels of a multiscale pyramid from one pass over the source, on pointers.

use super::operands::RawArgs;
use super::plan::RawPlan;
use crate::array::{Layout, Result, require};
use crate::cpu::loops::pyramid::Cascade;
use crate::cpu::tile::scratch::Scratch;
use crate::geometry::{Axis, Geometry, product};
use crate::lower::{Mergeable, Request};
use crate::op::Operand;

/// Makes all levels, and reads the source once.
pub struct RawPyramid<'a> {
    plan: &'a RawPlan,
    reduction: Mergeable,
    kernels: &'a [Vec<usize>],
    request: Request,
    layouts: Vec<Layout>,
}

impl RawPlan {
    /// Windows that make the level of kernel `to` from that of kernel `from`.
    fn level_geometry(&self, from: &[usize], to: &[usize]) -> Geometry {
        let mut output_shape = self.problem.input.shape().to_vec();
        let windows = |(position, &(axis, _)): (usize, &(usize, Axis))| {
            let windows = Axis::between_levels(output_shape[axis], from[position], to[position]);
            output_shape[axis] = windows.count;
            (axis, windows)
        };
        let pooled = self.problem.geometry.pooled.iter().enumerate().map(windows).collect();
        Geometry::direct(pooled, output_shape)
    }

    /// A pyramid of this plan's reduction, input and axes, whose levels have these [kernels](crate::Pyramid::kernels).
    ///
    /// There is none if the reduction must go back to the source for each level. It follows no pointer of `args`.
    pub fn pyramid<'a>(&'a self, kernels: &'a [Vec<usize>], args: &RawArgs<'_>) -> Result<Option<RawPyramid<'a>>> {
        let problem = &self.problem;
        let has_tap_weights = args.arrays[Operand::Weights].or(args.arrays[Operand::AxisWeights]).is_some();
        require!(!has_tap_weights, "a pyramid takes only cell_weights: its kernels differ");
        let request = self.request(args)?;
        let ones = vec![1; self.problem.geometry.pooled.len()];
        for (from, to) in [&ones].into_iter().chain(kernels).zip(kernels) {
            let nests = |(at, (_, axis)): (usize, &(usize, Axis))| {
                to[at] >= from[at] && (to[at] >= axis.len || to[at].is_multiple_of(from[at]))
            };
            let nested = to.len() == from.len() && problem.geometry.pooled.iter().enumerate().all(nests);
            require!(nested, "a level of kernel {to:?} cannot follow one of {from:?}");
        }
        let largest =
            kernels.last().filter(|_| !problem.input.is_empty() && args.seed.is_none() && args.samples.is_none());
        let Some(reduction) = largest.and_then(|kernel| problem.mergeable(product(kernel.iter().copied()), request))
        else {
            return Ok(None);
        };
        let order = problem.input.memory_order();
        let layout = |kernel: &Vec<usize>| {
            Layout::dense(&self.level_geometry(&ones, kernel).output_shape, order.iter().copied())
        };
        Ok(Some(RawPyramid { plan: self, reduction, kernels, request, layouts: kernels.iter().map(layout).collect() }))
    }
}

impl RawPyramid<'_> {
    /// The layout of each level.
    pub fn layouts(&self) -> &[Layout] {
        &self.layouts
    }

    fn cascade(&self, reduction: &Mergeable) -> Cascade {
        self.plan.machine.cascade(&self.plan.problem, reduction, self.kernels, self.request)
    }

    /// The loops that make the first box's levels, a line for each pass: for tests of coverage, and for tuning.
    pub fn explain(&self) -> String {
        self.cascade(&self.reduction).to_string()
    }

    /// Either writes every cell of every level, or fails.
    ///
    /// # Safety
    /// `args` are those that it was made for, and are valid for what the plan [expects](RawPlan::expects), and each of `levels` for its layout
    /// and the plan's result type. No level overlaps anything.
    pub unsafe fn run(&self, args: &RawArgs<'_>, levels: &[*mut u8]) -> Result<()> {
        assert_eq!((levels.len(), self.plan.request(args)?), (self.layouts.len(), self.request));
        let operands = args.arrays.map(|array| array.start);
        let input = operands[Operand::Input].expect("a pyramid has a source");
        if self.reduction.results_are_states() {
            // SAFETY: it has this function's precondition.
            return Scratch::with_local(|scratch| unsafe { self.pool_each_level(input, levels, scratch) });
        }
        // SAFETY: a cascade is made for the layouts that the caller vouches for.
        let run = |reduction: &Mergeable| unsafe { self.cascade(reduction).run(operands, levels) };
        // SAFETY: the caller vouches for the weights.
        let reduction = self.reduction.with_precision(unsafe { self.plan.check_weights(self.request, &args.arrays)? });
        if !run(&reduction)? {
            run(&reduction.unbounded())?;
        }
        Ok(())
    }

    /// Pools each level from the results of the one before, which lose nothing of their states.
    ///
    /// # Safety
    /// As for [`run`](Self::run), without a mask or weights.
    unsafe fn pool_each_level(&self, input: *const u8, levels: &[*mut u8], scratch: &mut Scratch) -> Result<()> {
        let RawPlan { problem, machine, .. } = self.plan;
        let ones = vec![1; problem.geometry.pooled.len()];
        let mut before = (&ones, &problem.input, problem.input_type, input);
        for ((kernel, layout), &level) in self.kernels.iter().zip(&self.layouts).zip(levels) {
            let (from, cells, dtype, start) =
                std::mem::replace(&mut before, (kernel, layout, problem.output_type, level));
            let problem = problem.with_windows(self.plan.level_geometry(from, kernel), cells.clone(), dtype)?;
            // SAFETY: the plan is for the level before this one, which has been written.
            unsafe { RawPlan::new(problem, machine.clone()).run(&RawArgs::new(start, level), scratch)? };
        }
        Ok(())
    }
}
