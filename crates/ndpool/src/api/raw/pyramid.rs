//! The levels of a multiscale pyramid from one pass over the source, on pointers.

use super::{RawArgs, RawPlan};
use crate::cascade::Cascade;
use crate::element::DType;
use crate::error::{Result, require};
use crate::geometry::{Axis, Geometry, Placement};
use crate::layout::Layout;
use crate::reduction::Reduction;
use crate::tile::Scratch;

/// Makes all levels, and reads the source once.
pub struct RawPyramid {
    layouts: Vec<Layout>,
    method: Method,
}

enum Method {
    /// Nothing is lost in a result, so each plan pools the level before.
    Chain(Vec<RawPlan>),
    /// Results are rounded or may be `empty`, so each level is made of the sums behind the one before.
    Cascade(Box<Cascade>),
}

impl RawPlan {
    /// The same reduction into the same type, of other windows and cells.
    pub(super) fn like(&self, geometry: Geometry, input: Layout, input_type: DType) -> Result<Self> {
        Self::new(self.problem.formula, geometry, input, [input_type, self.problem.output_type], self.problem.isa)
    }

    /// Windows that make the level of kernel `to` from that of kernel `from`.
    fn level_geometry(&self, from: &[usize], to: &[usize]) -> Geometry {
        let mut output_shape = self.problem.input.shape().to_vec();
        let windows = |(place, &(axis, _)): (usize, &(usize, Axis))| {
            let windows = Axis::between_levels(output_shape[axis], from[place], to[place]);
            output_shape[axis] = windows.count;
            (axis, windows)
        };
        let pooled = self.problem.geometry.pooled.iter().enumerate().map(windows).collect();
        Geometry { pooled, placement: Placement::Direct, output_shape }
    }

    /// A pyramid of this plan's reduction, input and axes, whose levels have these [kernels](crate::Pyramid::kernels).
    ///
    /// There is none if the reduction must go back to the source for each level. `mask` is the shape of one.
    pub fn pyramid(&self, kernels: &[Vec<usize>], mask: Option<&[usize]>) -> Result<Option<RawPyramid>> {
        let (problem, ones) = (&self.problem, vec![1; self.problem.geometry.pooled.len()]);
        let steps = || [&ones].into_iter().chain(kernels).zip(kernels);
        for (from, to) in steps() {
            let nests = |(place, (_, axis)): (usize, &(usize, Axis))| {
                to[place] >= from[place] && (to[place] >= axis.len || to[place].is_multiple_of(from[place]))
            };
            let nested = to.len() == from.len() && problem.geometry.pooled.iter().enumerate().all(nests);
            require!(nested, "a level of kernel {to:?} cannot follow one of {from:?}");
        }
        let Some(formula) = problem.formula.filter(|_| !problem.input.is_empty() && !kernels.is_empty()) else {
            return Ok(None);
        };
        let chains = match (formula.reduction, problem.output_type) {
            (Reduction::Max | Reduction::Min, _) => true,
            (Reduction::Sum, DType::U64 | DType::I64 | DType::F64) => true,
            (Reduction::Sum, DType::F32) => problem.input_type == DType::F32,
            (Reduction::Sum | Reduction::Mean, _) => false,
            (Reduction::Lp | Reduction::Gem | Reduction::Weighted | Reduction::Stochastic, _) => return Ok(None),
            (Reduction::Median | Reduction::Mode, _) => return Ok(None),
        };
        let mask = mask.map(|shape| self.mask_layout(shape)).transpose()?.map(|layout| {
            layout
                .shape()
                .iter()
                .zip(layout.strides())
                .map(|(&len, &stride)| if len == 1 { 0 } else { stride })
                .collect()
        });
        let order = problem.input.memory_order();
        let layout = |(from, to): (&Vec<usize>, &Vec<usize>)| {
            Layout::dense(&self.level_geometry(from, to).output_shape, order.iter().copied())
        };
        let layouts: Vec<Layout> = steps().map(layout).collect();
        let method = if chains && mask.is_none() && !problem.leaves_out_cells() {
            let levels = layouts.iter().map(|layout| (layout, problem.output_type));
            let inputs = [(&problem.input, problem.input_type)].into_iter().chain(levels);
            let plans = steps()
                .zip(inputs)
                .map(|((from, to), (input, dtype))| self.like(self.level_geometry(from, to), input.clone(), dtype));
            Method::Chain(plans.collect::<Result<_>>()?)
        } else {
            Method::Cascade(Box::new(Cascade::new(problem, formula, kernels, mask)))
        };
        Ok(Some(RawPyramid { layouts, method }))
    }
}

impl RawPyramid {
    /// The layout of each level.
    pub fn layouts(&self) -> &[Layout] {
        &self.layouts
    }

    /// Either writes every cell of every level, or fails.
    ///
    /// # Safety
    /// `input` is valid for the plan's, `mask` for its [layout](RawPlan::mask_layout) if there is one, and each of
    /// `levels` for its layout and the plan's result type. No level overlaps anything.
    pub unsafe fn run(&self, input: *const u8, mask: *const u8, levels: &[*mut u8]) -> Result<()> {
        assert_eq!(levels.len(), self.layouts.len());
        match &self.method {
            Method::Chain(plans) => Scratch::with_local(|scratch| {
                let inputs = [input].into_iter().chain(levels.iter().map(|level| level.cast_const()));
                // SAFETY: each plan is for the level before its own, which has been written.
                let run =
                    |((plan, from), &to): ((&RawPlan, _), _)| unsafe { plan.run(&RawArgs::new(from, to), scratch) };
                plans.iter().zip(inputs).zip(levels).try_for_each(run)
            }),
            // SAFETY: passed on.
            Method::Cascade(cascade) => unsafe { cascade.run(input, mask, levels) },
        }
    }
}
