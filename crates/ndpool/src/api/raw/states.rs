//! Partial states on pointers, for windows whose cells no one task holds.
//!
//! Each task [makes](RawStates::of_cells) the states of its own box, and later tasks [merge](RawStates::merge) those
//! and finish them. Windows lie side by side, kernels have an entry for every axis, and all that is written is row-major.

use super::operands::{RawArray, unbroadcast_axes, without_missing_axes};
use super::plan::RawPlan;
use crate::array::{DType, Layout, Result, require};
use crate::cpu::loops::pyramid::shrunk;
use crate::cpu::tile::arrays::Arrays;
use crate::cpu::tile::scratch::Scratch;
use crate::geometry::{Axis, Dim, Geometry, Numbering, dense_strides, merged_dims, product, row_major, window_shape};
use crate::ir::IndexFormat;
use crate::lower::{CellWeights, Merge, Mergeable, Problem, Request};
use crate::op::{ByOperand, Operand, Precision, Type};
use std::ops::Range;

/// The partial states of one plan's reduction.
pub struct RawStates<'a> {
    plan: &'a RawPlan,
    /// With states that are wide enough for a window of the whole array.
    reduction: Mergeable,
    request: Request,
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
    /// The partial states of this plan's reduction on its input's shape, if it has any. `cell_weights` is their type.
    pub fn states(&self, masked: bool, cell_weights: Option<DType>, with_indices: bool) -> Option<RawStates<'_>> {
        let request = Request {
            mask: masked.then_some(u32::MAX),
            cell_weights: cell_weights.map(|dtype| CellWeights { axes: u32::MAX, dtype }),
            indices: with_indices.then_some(IndexFormat::Index),
            // No box knows the range of the others' weights.
            precision: Precision { double: cell_weights.is_some(), unbounded: false },
            ..Request::default()
        };
        let plane = product(self.problem.geometry.pooled.iter().map(|(_, axis)| axis.len));
        let reduction = self.problem.mergeable(plane, request)?.widened();
        Some(RawStates { plan: self, reduction, request })
    }
}

impl RawStates<'_> {
    /// The bytes of one state in each of the arrays that hold them. An array is aligned to that, up to 16.
    pub fn sizes(&self) -> Vec<usize> {
        self.reduction.state_types().into_iter().map(Type::size).collect()
    }

    /// The layout that a mask or the weights of cells, of this shape, must have for a box of cells.
    pub fn layout(&self, operand: Operand, cells: &Layout, shape: &[usize]) -> Result<Layout> {
        let axes = unbroadcast_axes(operand, shape, cells.shape())?;
        let layout = self.of_box(cells, &vec![1; cells.shape().len()])?.mask_layout(axes);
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
    fn dims(&self, problem: &Problem, mask: Option<u32>, cell_weights: Option<u32>) -> Vec<Dim> {
        let rank = problem.rank();
        let shape = problem.output.shape();
        let numbering = Numbering {
            mask: problem.mask_strides(mask),
            weight: problem.mask_strides(cell_weights),
            index: row_major(rank, |axis| {
                problem.windows_of(axis).filter(|_| self.request.indices.is_some()).map(|windows| windows.len)
            }),
            serial: row_major(rank, |axis| Some(shape[axis]).filter(|&len| len > 1)),
            apart: false,
        };
        merged_dims(&problem.input, &problem.geometry.pooled, &numbering)
    }

    /// Writes the states of the windows of a box whose first cell has these coordinates in the whole array.
    ///
    /// # Safety
    /// The input is valid for `layout`, and the mask and the weights for [their own](Self::layout). Each of `states` has room for
    /// all windows, and overlaps nothing.
    pub unsafe fn of_cells(
        &self,
        layout: &Layout,
        origin: &[usize],
        kernel: &[usize],
        operands: &ByOperand<RawArray<'_>>,
        states: &[*mut u8],
    ) -> Result<()> {
        let problem = self.of_box(layout, kernel)?;
        let types = self.reduction.state_types();
        let weights = operands[Operand::CellWeights];
        let dtype = self.request.cell_weights.map(|own| own.dtype);
        assert_eq!(
            (operands[Operand::Mask].is_some(), weights.and_then(|own| own.dtype)),
            (self.request.mask.is_some(), dtype)
        );
        assert_eq!((states.len(), origin.len()), (types.len(), kernel.len()));
        if let Some((RawArray { start, shape, .. }, dtype)) = weights.zip(dtype) {
            let own = self.layout(Operand::CellWeights, layout, shape)?;
            // SAFETY: the caller vouches for the weights in this layout.
            unsafe { self.plan.magnitudes(&|| "cell_weights".into(), start, dtype, &own, false, origin)? };
        }
        let axes =
            |operand| operands[operand].map(|own| unbroadcast_axes(operand, own.shape, layout.shape())).transpose();
        let memories = memories(states, &types, problem.output.len());
        let dims = self.dims(&problem, axes(Operand::Mask)?, axes(Operand::CellWeights)?);
        let merge = Merge {
            states: Some((types, dims.iter().map(|dim| dim.serial).collect())),
            dims,
            reads: None,
            results: None,
        };
        let operands = operands.map(|array| array.start);
        let arrays = Arrays { operands, states_out: &memories, ..Arrays::default() };
        // A box's own states may be narrower, and so faster, until they are stored.
        let own = problem.mergeable(product(kernel.iter().copied()), self.request).expect("the whole is mergeable");
        // SAFETY: the program is made for the layouts that the caller vouches for.
        unsafe {
            if !self.run(&own, &merge, &arrays)? {
                self.run(&own.widened(), &merge, &arrays)?;
            }
        }
        if self.request.indices.is_some() {
            let pooled = (0..problem.rank()).filter(|&axis| problem.windows_of(axis).is_some());
            let axes = pooled
                .map(|axis| (origin[axis]..origin[axis] + layout.shape()[axis], self.plan.problem.input.shape()[axis]));
            // SAFETY: the second array has just been given an index for each window.
            let indices = unsafe { std::slice::from_raw_parts_mut(states[1].cast(), problem.output.len()) };
            self.plan.renumber_in_whole(indices, axes)?;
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
        let dim = |axis: usize| Dim::new(Axis::ragged(shape[axis], factor[axis]), problem.input.strides()[axis]);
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
