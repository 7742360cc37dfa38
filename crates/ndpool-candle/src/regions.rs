//! RoI align and RoI pool as an operator of candle's.

use crate::memory::{Reading, cell_type, check_device, constant, reserve, written};
use candle_core::{CpuStorage, CustomOp1, DType, Error, Layout, Result, Shape, Tensor};
use ndpool::Regions;
use ndpool::raw::{self, RawBatch, RegionArrays};
use std::sync::Mutex;

/// A forward pass that has been run, and what its gradient needs.
struct Node {
    regions: Regions,
    boxes: Vec<f64>,
    dtype: raw::DType,
    result: ndpool::Layout,
    indices: Option<Vec<i32>>,
    output: Mutex<Option<CpuStorage>>,
}

fn strides(tensor: &Tensor) -> Vec<isize> {
    tensor.stride().iter().map(|&stride| stride as isize).collect()
}

pub(crate) fn pool(input: &Tensor, regions: &Regions, boxes: &Tensor) -> Result<Tensor> {
    check_device("the input", input.device())?;
    let dtype = cell_type(input.dtype())?;
    let result =
        ndpool::Layout::row_major(&regions.output_shape(dtype, input.dims(), boxes.dims()).map_err(Error::wrap)?);
    let boxes = boxes.to_dtype(DType::F64)?.flatten_all()?.to_vec1()?;
    let mut indices = (regions.has_indices() && input.track_op()).then(|| reserve::<i32>(result.len())).transpose()?;
    let (reading, input_strides) = (Reading::new(input)?, strides(input));
    // SAFETY: each array has its layout's cells, and a run that succeeds has written the result and the indices.
    let output = unsafe {
        let batch = |start| RawBatch { start, strides: result.strides() };
        let images = RawBatch { start: reading.start.cast_mut(), strides: &input_strides };
        let saved = indices.as_mut().map(|indices| batch(indices.as_mut_ptr().cast()));
        let output = written(dtype, result.len(), &mut |start| {
            let arrays = RegionArrays { dtype, backward: false, images, regions: batch(start), indices: saved };
            regions.run(None, input.dims(), &boxes, arrays).map_err(Error::wrap)
        })?;
        indices.iter_mut().for_each(|indices| indices.set_len(result.len()));
        output
    };
    drop(reading);
    input.apply_op1(Node { regions: regions.clone(), boxes, dtype, result, indices, output: Mutex::new(Some(output)) })
}

impl CustomOp1 for Node {
    fn name(&self) -> &'static str {
        "ndpool regions"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        let output = self.output.lock().ok().and_then(|mut output| output.take());
        Ok((output.ok_or_else(|| Error::msg("ndpool's node ran twice"))?, self.result.shape().into()))
    }

    fn bwd(&self, input: &Tensor, output: &Tensor, upstream: &Tensor) -> Result<Option<Tensor>> {
        let upstream = upstream.to_dtype(output.dtype())?.broadcast_as(output.shape())?;
        let (layout, reading, upstream_strides) =
            (ndpool::Layout::row_major(input.dims()), Reading::new(&upstream)?, strides(&upstream));
        let regions = RawBatch { start: reading.start.cast_mut(), strides: &upstream_strides };
        let indices = self
            .indices
            .as_ref()
            .map(|indices| RawBatch { start: indices.as_ptr().cast_mut().cast(), strides: self.result.strides() });
        // SAFETY: each array has its layout's cells, and a run that succeeds has written the whole gradient.
        let gradient = unsafe {
            written(self.dtype, layout.len(), &mut |start| {
                let images = RawBatch { start, strides: layout.strides() };
                let arrays = RegionArrays { dtype: self.dtype, backward: true, images, regions, indices };
                self.regions.run(None, input.dims(), &self.boxes, arrays).map_err(Error::wrap)
            })?
        };
        Ok(Some(constant(gradient, input.shape())))
    }
}
