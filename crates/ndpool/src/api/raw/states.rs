//! Partial states on pointers, for windows whose cells no one task holds.
//!
//! Each task [makes](RawStates::of_cells) the states of its own box, and later tasks [merge](RawStates::merge) those
//! and finish them. Windows lie side by side, kernels have an entry for every axis, and all that is written is row-major.

use super::operands::{RawArray, mask_axes, without_missing_axes};
use super::part::renumber_in_whole;
use super::plan::RawPlan;
use crate::array::{Layout, Result, require};
use crate::cpu::loops::pyramid::shrunk;
use crate::cpu::tile::arrays::Arrays;
use crate::cpu::tile::scratch::Scratch;
use crate::geometry::{Axis, Dim, Geometry, Numbering, dense_strides, merged_dims, product, row_major, window_shape};
use crate::lower::{Merge, Mergeable, Problem};
use crate::op::{ByOperand, Operand, Type};
use std::ops::Range;

/// The partial states of one plan's reduction.
pub struct RawStates<'a> {
    plan: &'a RawPlan,
    /// With states that are wide enough for a window of the whole array.
    reduction: Mergeable,
    masked: bool,
    with_indices: bool,
}

/// Where merged states become results.
#[derive(Clone, Copy, Debug)]
pub struct Finish<'a> {
    /// The cells of the source that a window covers.
    pub kernel: &'a [usize],
    /// Which of the whole array's windows these are.
    pub windows: &'a [Range<usize>],
    /// [`Operand::Output`], and [`Operand::Indices`] if the states have them.
    pub arrays: ByOperand<*mut u8>,
}

impl RawPlan {
    /// The partial states of this plan's reduction on its input's shape, if it has any.
    pub fn states(&self, masked: bool, with_indices: bool) -> Option<RawStates<'_>> {
        let plane = product(self.problem.geometry.pooled.iter().map(|(_, axis)| axis.len));
        let reduction = self.problem.mergeable(plane, masked, with_indices)?.widened();
        Some(RawStates { plan: self, reduction, masked, with_indices })
    }
}

impl RawStates<'_> {
    /// The bytes of one state in each of the arrays that hold them. An array is aligned to that, up to 16.
    pub fn sizes(&self) -> Vec<usize> {
        self.reduction.state_types().into_iter().map(Type::size).collect()
    }

    /// The layout that a mask of this shape must have for a box of cells.
    pub fn mask_layout(&self, cells: &Layout, shape: &[usize]) -> Result<Layout> {
        let layout = self.of_box(cells, &vec![1; cells.shape().len()])?.mask_layout(mask_axes(shape, cells.shape())?);
        Ok(without_missing_axes(layout, shape))
    }

    /// The plan's reduction of windows of this kernel in one box.
    fn of_box(&self, layout: &Layout, kernel: &[usize]) -> Result<Problem> {
        let whole = &self.plan.problem;
        let shape = layout.shape();
        layout.check("box")?;
        let fits = |axis: usize| {
            shape[axis] > 0 && (kernel[axis] == 1 || (kernel[axis] > 1 && whole.windows_of(axis).is_some()))
        };
        let ranks = shape.len() == whole.rank() && kernel.len() == whole.rank();
        require!(ranks && (0..whole.rank()).all(fits), "a box of shape {shape:?} cannot have the kernel {kernel:?}");
        let pooled =
            whole.geometry.pooled.iter().map(|&(axis, _)| (axis, Axis::ragged(shape[axis], kernel[axis]))).collect();
        let geometry = Geometry::direct(pooled, shrunk(shape, kernel));
        whole.with_windows(geometry, layout.clone(), whole.input_type)
    }

    /// The dims of a box. Their `serial`s are the strides of what is written.
    fn dims(&self, problem: &Problem, mask: Option<u32>) -> Vec<Dim> {
        let rank = problem.rank();
        let shape = problem.output.shape();
        let numbering = Numbering {
            mask: problem.mask_strides(mask),
            index: row_major(rank, |axis| {
                problem.windows_of(axis).filter(|_| self.with_indices).map(|windows| windows.len)
            }),
            serial: row_major(rank, |axis| Some(shape[axis]).filter(|&len| len > 1)),
            apart: false,
        };
        merged_dims(&problem.input, &problem.geometry.pooled, &numbering)
    }

    /// Writes the states of the windows of a box whose first cell has these coordinates in the whole array.
    ///
    /// # Safety
    /// `cells` is valid for `layout`, and the mask for [its own](Self::mask_layout). Each of `states` has room for
    /// all windows, and overlaps nothing.
    pub unsafe fn of_cells(
        &self,
        layout: &Layout,
        origin: &[usize],
        kernel: &[usize],
        cells: *const u8,
        mask: Option<RawArray<'_>>,
        states: &[*mut u8],
    ) -> Result<()> {
        let problem = self.of_box(layout, kernel)?;
        let types = self.reduction.state_types();
        assert_eq!((mask.is_some(), states.len(), origin.len()), (self.masked, types.len(), kernel.len()));
        let memories = memories(states, &types, problem.output.len());
        let dims = self.dims(&problem, mask.map(|mask| mask_axes(mask.shape, layout.shape())).transpose()?);
        let merge = Merge {
            states: Some((types, dims.iter().map(|dim| dim.serial).collect())),
            dims,
            reads: None,
            results: None,
        };
        let operands = ByOperand::default()
            .with(Operand::Input, cells.cast_mut())
            .with(Operand::Mask, mask.map(|mask| mask.start));
        let arrays = Arrays { operands, states_out: &memories, ..Arrays::default() };
        // A box's own states may be narrower, and so faster, until they are stored.
        let own = problem
            .mergeable(product(kernel.iter().copied()), self.masked, self.with_indices)
            .expect("the whole is mergeable");
        // SAFETY: the program is made for the layouts that the caller vouches for.
        unsafe {
            if !self.run(&own, &merge, &arrays)? {
                self.run(&own.widened(), &merge, &arrays)?;
            }
        }
        if self.with_indices {
            let pooled = (0..problem.rank()).filter(|&axis| problem.windows_of(axis).is_some());
            let axes = pooled
                .map(|axis| (origin[axis]..origin[axis] + layout.shape()[axis], self.plan.problem.input.shape()[axis]));
            // SAFETY: the second array has just been given an index for each window.
            renumber_in_whole(unsafe { std::slice::from_raw_parts_mut(states[1].cast(), problem.output.len()) }, axes);
        }
        Ok(())
    }

    /// Merges a box of states, `factor` of them along each axis into one. It writes the merged states unless `merged` is
    /// empty, and their results if it is to `finish` them.
    ///
    /// # Safety
    /// Each of `states` is row-major with this shape. All that is written has room for the merged shape, and overlaps
    /// nothing.
    pub unsafe fn merge(
        &self,
        shape: &[usize],
        factor: &[usize],
        states: &[*mut u8],
        merged: &[*mut u8],
        finish: Option<Finish<'_>>,
    ) -> Result<()> {
        let problem = self.of_box(&Layout::row_major(shape), factor)?;
        let types = self.reduction.state_types();
        let states_in = &memories(states, &types, problem.input.len());
        let states_out = &memories(merged, &types, problem.output.len());
        // Every axis stays a dim of its own, since each has its own windows over the source.
        let strides = dense_strides(problem.output.shape());
        let dim = |axis: usize| Dim {
            axis: Axis::ragged(shape[axis], factor[axis]),
            stride: problem.input.strides()[axis],
            mask: 0,
            index: 0,
            serial: 0,
            pooled: None,
        };
        let over_source = finish.map(|Finish { kernel, windows, .. }| {
            let axes = self.plan.problem.input.shape().iter().zip(kernel).zip(windows);
            let covered = axes.map(|((&len, &kernel), windows)| {
                (len.min(windows.end.saturating_mul(kernel)).saturating_sub(windows.start * kernel), kernel)
            });
            let axes: Vec<Axis> =
                covered.take_while(|&(len, _)| len > 0).map(|(len, kernel)| Axis::ragged(len, kernel)).collect();
            require!(
                window_shape(&axes) == problem.output.shape(),
                "states of shape {shape:?} are not those of windows {windows:?}"
            );
            Ok((strides.clone(), axes))
        });
        let merge = Merge {
            dims: (0..shape.len()).map(dim).collect(),
            states: (!merged.is_empty()).then(|| (types.clone(), strides.clone())),
            reads: Some(types),
            results: over_source.transpose()?,
        };
        let operands = finish.map(|finish| finish.arrays).unwrap_or_default();
        // SAFETY: the program is made for the shapes that the caller vouches for.
        unsafe { self.run(&self.reduction, &merge, &Arrays { operands, states_in, states_out, ..Arrays::default() }) }
            .map(drop)
    }

    /// # Safety
    /// The arrays are valid for `merge`.
    unsafe fn run(&self, reduction: &Mergeable, merge: &Merge, arrays: &Arrays<'_>) -> Result<bool> {
        let executable = self.plan.machine.schedule(&reduction.lower(merge));
        // SAFETY: the verifier has seen that the program stays inside the arrays of `merge`.
        Scratch::with_local(|scratch| unsafe { executable.run(arrays, scratch) })
    }
}

/// The memory that a caller vouches for, if each of some fields has this many states.
fn memories(starts: &[*mut u8], types: &[Type], states: usize) -> Vec<*mut [u8]> {
    starts.iter().zip(types).map(|(&start, ty)| std::ptr::slice_from_raw_parts_mut(start, states * ty.size())).collect()
}
