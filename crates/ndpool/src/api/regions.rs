//! Runs [`Regions`] on arrays, and on pointers.

use super::arrays::Input;
use crate::array::{DType, Element, Layout, Result, require, reserve};
use crate::cpu::loops::regions::RegionArrays;
use crate::cpu::loops::regions::transfer::RawBatch;
use crate::cpu::schedule::Machine;
use crate::cpu::simd::{Isa, SimdLevel, simd_level};
use crate::cpu::threads::Checkpoint;
use crate::cpu::tile::scratch::Scratch;
use crate::geometry::Boxes;
use crate::op::Regions;

impl Regions {
    /// Pools each of `boxes`, which has a row for each. The result has the input's order of axes in memory.
    pub fn forward<X: Input, B: Input<Cell: Into<f64>>>(&self, input: &X, boxes: &B) -> Result<X::Owned<X::Cell>> {
        let (layout, _, cells, _) = self.pooled(input, boxes, false)?;
        Ok(X::owned(&layout, cells))
    }

    /// The gradient of `input`, given that of the result.
    pub fn backward<X: Input, B: Input<Cell: Into<f64>>>(
        &self,
        input: &X,
        boxes: &B,
        upstream: &impl Input<Cell = X::Cell>,
    ) -> Result<X::Owned<X::Cell>> {
        let (result, rows, _, mut indices) = self.pooled(input, boxes, true)?;
        let (given, start) = upstream.parts();
        let wanted = result.shape();
        let layout = input.parts().0.densified();
        require!(given.shape() == wanted, "the gradient has shape {:?}, but the result has {wanted:?}", given.shape());
        let mut gradient = reserve::<X::Cell>(layout.len())?;
        let arrays = RegionArrays {
            dtype: X::Cell::DTYPE,
            backward: true,
            images: batch(gradient.as_mut_ptr(), &layout),
            regions: batch(start, &given),
            indices: self.has_indices().then(|| batch(indices.as_mut_ptr(), &result)),
        };
        // SAFETY: each array has its layout's cells, and a run that succeeds has written the whole gradient.
        unsafe {
            self.run(None, layout.shape(), &rows, arrays)?;
            gradient.set_len(layout.len());
        }
        Ok(X::owned(&layout, gradient))
    }

    /// The result's layout, the boxes, the result and its indices. `for_gradient`, it pools only if that needs indices.
    #[allow(clippy::type_complexity)]
    fn pooled<X: Input, B: Input<Cell: Into<f64>>>(
        &self,
        input: &X,
        boxes: &B,
        for_gradient: bool,
    ) -> Result<(Layout, Vec<f64>, Vec<X::Cell>, Vec<i32>)> {
        let (layout, start) = input.parts();
        let rows = boxes.parts().0;
        let dtype = X::Cell::DTYPE;
        let shape = self.output_shape(dtype, layout.shape(), rows.shape())?;
        let rows: Vec<f64> = boxes.cells(&Layout::row_major(rows.shape()))?.iter().map(|&value| value.into()).collect();
        let result = Layout::dense(&shape, layout.memory_order().into_iter());
        if for_gradient && !self.has_indices() {
            return Ok((result, rows, Vec::new(), Vec::new()));
        }
        let mut cells = reserve(result.len())?;
        let mut indices = reserve(if for_gradient { result.len() } else { 0 })?;
        let images = batch(start, &layout);
        let regions = batch(cells.as_mut_ptr(), &result);
        let written = for_gradient.then(|| batch(indices.as_mut_ptr(), &result));
        // SAFETY: each array has its layout's cells, and a run that succeeds has written them all.
        unsafe {
            self.run(
                None,
                layout.shape(),
                &rows,
                RegionArrays { dtype, backward: false, images, regions, indices: written },
            )?;
            cells.set_len(result.len());
            indices.set_len(if for_gradient { result.len() } else { 0 });
        }
        Ok((result, rows, cells, indices))
    }

    /// Runs on images of this shape, and row-major boxes. It either writes every cell of its outputs, or fails.
    ///
    /// # Safety
    /// The arrays are aligned, and valid for that shape and [the result's](Self::output_shape). What is written
    /// overlaps nothing.
    #[doc(hidden)]
    pub unsafe fn run(
        &self,
        level: Option<SimdLevel>,
        shape: &[usize],
        boxes: &[f64],
        arrays: RegionArrays<'_>,
    ) -> Result<()> {
        let row = (2 * shape.len()).saturating_sub(3).max(1);
        let output = self.output_shape(arrays.dtype, shape, &[boxes.len() / row, row])?;
        let batches = || [arrays.images, arrays.regions].into_iter().chain(arrays.indices);
        assert!(batches().all(|batch| batch.strides.len() == shape.len()), "each array has a stride for each axis");
        assert!(
            arrays.indices.is_some() == self.has_indices() || !(arrays.backward || self.interpolates),
            "a maximum's gradient has indices"
        );
        let mut checkpoint = Checkpoint::default();
        let boxes = Boxes::new(self, [shape, &output], boxes, arrays.dtype == DType::F64, &mut |cycles| {
            checkpoint.pass(cycles)
        })?;
        if shape[..2].contains(&0) || (output.contains(&0) && !arrays.backward) {
            return Ok(());
        }
        let machine = Machine::new(Isa::new(level.map_or_else(simd_level, Ok)?)?);
        let (written, cells) = if arrays.backward { (arrays.images, shape) } else { (arrays.regions, &output[..]) };
        machine.advise_huge_pages(written.start, cells.iter().product::<usize>() * arrays.dtype.size());
        // SAFETY: the boxes are those of the shapes that the caller vouches for.
        Scratch::with_local(|scratch| unsafe {
            machine.pool_regions(&boxes, [shape[0], shape[1]], self.interpolates, arrays, scratch)
        })
    }
}

fn batch<T>(start: *const T, layout: &Layout) -> RawBatch<'_> {
    RawBatch { start: start.cast_mut().cast(), strides: layout.strides() }
}
