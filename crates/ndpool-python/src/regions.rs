//! RoI align and RoI pool on raw addresses, for NumPy's arrays and PyTorch's tensors alike.

use crate::arguments::{Object, flag, integer, real, sizes};
use crate::pointers::dtype;
use crate::{raise, signals, torch_threads};
use ndpool::raw::{RawBatch, RegionArrays};
use numpy::PyReadonlyArray2;
use pyo3::prelude::*;
use std::ptr::with_exposed_provenance_mut as pointer;

/// An address, and strides in cells.
type Batch = (usize, Vec<isize>);

fn batch((start, strides): &Batch) -> RawBatch<'_> {
    RawBatch { start: pointer(*start), strides }
}

#[pyclass(frozen, module = "ndpool._native")]
pub struct Regions(ndpool::Regions);

#[pymethods]
impl Regions {
    /// It is RoI align if it has `sampling`: the ratio, and whether boxes are aligned.
    #[new]
    fn new(
        output_size: &Object<'_>,
        spatial_scale: &Object<'_>,
        sampling: Option<(Object<'_>, Object<'_>)>,
    ) -> PyResult<Self> {
        let size = sizes("output_size", output_size)?;
        let regions = match sampling {
            None => ndpool::Regions::pool(size),
            Some((ratio, aligned)) => ndpool::Regions::align(size)
                .sampling_ratio(integer("sampling_ratio", &ratio)?.max(0) as usize)
                .aligned(flag("aligned", &aligned)?),
        };
        Ok(Self(regions.spatial_scale(real("spatial_scale", spatial_scale)?)))
    }

    /// That of the result.
    fn shape(&self, input_type: &Object<'_>, input: Vec<usize>, boxes: Vec<usize>) -> PyResult<Vec<usize>> {
        self.0.output_shape(dtype("the input's dtype", input_type)?, &input, &boxes).map_err(raise)
    }

    /// Runs on memory that the caller vouches for, and with `threads` on so many of PyTorch's.
    ///
    /// `arrays` are the images, the regions, and a maximum's int32 indices. A backward pass writes the first.
    fn run(
        &self,
        threads: Option<usize>,
        input_type: &Object<'_>,
        shape: Vec<usize>,
        boxes: PyReadonlyArray2<'_, f64>,
        backward: bool,
        arrays: (Batch, Batch, Option<Batch>),
    ) -> PyResult<()> {
        let (dtype, boxes): (_, Vec<f64>) =
            (dtype("the input's dtype", input_type)?, boxes.as_array().iter().copied().collect());
        let run = || {
            let (images, regions, indices) = (batch(&arrays.0), batch(&arrays.1), arrays.2.as_ref().map(batch));
            // SAFETY: the only callers are ndpool's own functions, which size the arrays by `shape` and hold them meanwhile.
            unsafe { self.0.run(None, &shape, &boxes, RegionArrays { dtype, backward, images, regions, indices }) }
        };
        match threads {
            Some(threads) => torch_threads::install(threads, || signals::detach(input_type.py(), run)),
            None => signals::detach(input_type.py(), run),
        }
    }
}
