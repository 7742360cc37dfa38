//! Partial states as NumPy arrays, for Dask's trees and pyramids. A state is a record whose fields Python never reads.

use crate::array::{Array, Descr, element_type};
use crate::call::{NumPy, conformed};
use crate::parts::Whole;
use crate::{raise, signals};
use ndpool::Layout;
use ndpool::raw::{ByOperand, DType, Finish, Operand, RawPlan, RawStates};
use numpy::PyArrayDescr;
use numpy::prelude::*;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use std::sync::Arc;

/// The partial states of an operator on a whole array. Windows lie side by side, and kernels have an entry for each axis.
#[pyclass(frozen, module = "ndpool._native")]
pub struct States {
    plan: Arc<RawPlan>,
    input_type: DType,
    masked: bool,
    cell_weights: Option<DType>,
    with_indices: bool,
}

/// Pointers that a run follows without the GIL, while the caller holds their arrays.
struct Held<T>(T);

// SAFETY: the thread that frees the GIL is the one that goes on to use them.
unsafe impl<T> Sync for Held<T> {}

impl<T> Held<T> {
    fn get(&self) -> &T {
        &self.0
    }
}

/// A row-major array for each field of a state, as bytes.
struct Fields<'py> {
    shape: Vec<usize>,
    arrays: Vec<Array<'py>>,
}

impl<'py> Fields<'py> {
    fn starts(&self) -> Vec<*mut u8> {
        self.arrays.iter().map(Array::start).collect()
    }

    /// Each field's name in a record, and its array as one of opaque values.
    fn named(&self) -> impl Iterator<Item = PyResult<(String, Bound<'py, PyAny>)>> {
        self.arrays.iter().enumerate().map(|(number, array)| {
            let opaque = format!("V{}", array.shape()[self.shape.len()]);
            Ok((
                format!("f{number}"),
                array.object.call_method1("view", (opaque,))?.call_method1("reshape", (&self.shape,))?,
            ))
        })
    }
}

impl States {
    fn raw(&self) -> RawStates<'_> {
        self.plan
            .states(self.masked, self.cell_weights, self.with_indices)
            .expect("the constructor has seen that it is mergeable")
    }

    fn new_fields<'py>(&self, py: Python<'py>, shape: Vec<usize>) -> PyResult<Fields<'py>> {
        let array = |size: usize| {
            Array::aligned(numpy::dtype::<u8>(py), DType::U8, &Layout::row_major(&[&shape[..], &[size]].concat()))
        };
        Ok(Fields { arrays: self.raw().sizes().into_iter().map(array).collect::<PyResult<_>>()?, shape })
    }

    fn records<'py>(&self, py: Python<'py>, fields: &Fields<'py>) -> PyResult<Bound<'py, PyAny>> {
        let records = py.import("numpy")?.call_method1("empty", (&fields.shape, self.dtype(py)?))?;
        fields.named().try_for_each(|field| field.and_then(|(name, values)| records.set_item(name, values)))?;
        Ok(records)
    }
}

fn shrunk(shape: &[usize], kernel: &[usize]) -> Vec<usize> {
    shape.iter().zip(kernel).map(|(len, &kernel)| len.div_ceil(kernel.max(1))).collect()
}

#[pymethods]
impl States {
    #[new]
    fn new(whole: &Whole, masked: bool, cell_weights: Option<Descr<'_>>, with_indices: bool) -> PyResult<Self> {
        let cell_weights = cell_weights.map(|descr| element_type("cell_weights", &descr)).transpose()?;
        let states =
            Self { plan: Arc::clone(&whole.plan), input_type: whole.input_type, masked, cell_weights, with_indices };
        whole.mergeable().then_some(states).ok_or_else(|| PyTypeError::new_err("this reduction has no partial states"))
    }

    /// That of a record.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Descr<'py>> {
        let field = |(number, size)| (format!("f{number}"), format!("V{size}"));
        PyArrayDescr::new(py, self.raw().sizes().into_iter().enumerate().map(field).collect::<Vec<_>>())
    }

    /// The states of the windows of a box, whose first cell has the coordinates `origin` in the whole array.
    fn of_cells<'py>(
        &self,
        cells: &NumPy<'py>,
        mask: Option<&NumPy<'py>>,
        cell_weights: Option<&NumPy<'py>>,
        origin: Vec<usize>,
        kernel: Vec<usize>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, cells, states) = (cells.py(), Array::readable("a chunk", cells)?, self.raw());
        if cells.dtype != self.input_type {
            return Err(PyTypeError::new_err(format!(
                "a chunk has dtype {}, but its array has {}",
                cells.dtype, self.input_type
            )));
        }
        let layout = Layout::new(cells.shape(), &cells.strides().collect::<Vec<_>>(), 0);
        let given =
            ByOperand::<&NumPy<'_>>::default().with(Operand::Mask, mask).with(Operand::CellWeights, cell_weights);
        let given = given
            .try_map(|own, array| conformed(own, array, states.layout(own, &layout, array.shape()).map_err(raise)?))?;
        if given[Operand::CellWeights].as_ref().map(|own| own.dtype) != self.cell_weights {
            return Err(PyTypeError::new_err("a chunk of cell_weights has another dtype than its array"));
        }
        let fields = self.new_fields(py, shrunk(layout.shape(), &kernel))?;
        let held = Held((given.map(Array::raw).with(Operand::Input, cells.raw()), fields.starts()));
        signals::detach(py, || {
            let (operands, fields) = held.get();
            // SAFETY: the layout is that of the cells, the others have been put in their own, and the fields are new.
            unsafe { states.of_cells(&layout, &origin, &kernel, operands, fields) }
        })?;
        self.records(py, &fields)
    }

    /// Merges records, `factor` of them along each axis into one.
    ///
    /// With `finish`, which has the results' dtype, the kernel over the source and each axis's `(start, end)` of the
    /// windows, it returns the results, then their indices if there are any, and then the states if it is to `keep` them.
    #[allow(clippy::type_complexity)]
    fn merge<'py>(
        &self,
        records: &NumPy<'py>,
        factor: Vec<usize>,
        finish: Option<(Descr<'py>, Vec<usize>, Vec<(usize, usize)>)>,
        keep: bool,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let (py, states, shape) = (records.py(), self.raw(), shrunk(records.shape(), &factor));
        if !records.dtype().is_equiv_to(&self.dtype(py)?) {
            return Err(PyValueError::new_err("these are not the partial states of this call"));
        }
        let earlier = self.new_fields(py, records.shape().into())?;
        earlier.named().try_for_each(|field| {
            field.and_then(|(name, values)| values.set_item(py.Ellipsis(), records.get_item(name)?))
        })?;
        let merged = keep.then(|| self.new_fields(py, shape.clone())).transpose()?;

        let (mut results, mut over_source) = (ByOperand::default(), None);
        if let Some((dtype, kernel, windows)) = finish {
            let dense = Layout::row_major(&shape);
            let new = |descr| Array::empty(descr, dense.shape(), dense.strides());
            let (output, wanted) = (new(dtype)?, self.plan.output_type());
            if output.dtype != wanted {
                return Err(PyTypeError::new_err(format!("the results have dtype {wanted}, not {}", output.dtype)));
            }
            results[Operand::Output] = Some(output);
            results[Operand::Indices] = self.with_indices.then(|| new(numpy::dtype::<i64>(py))).transpose()?;
            over_source = Some((kernel, windows.into_iter().map(|(start, end)| start..end).collect::<Vec<_>>()));
        }
        let finish =
            over_source.as_ref().map(|(kernel, windows)| Finish { kernel, windows, arrays: results.map(Array::start) });
        let (held, lens) =
            (Held((earlier.starts(), merged.as_ref().map_or(Vec::new(), Fields::starts), finish)), &earlier.shape);
        signals::detach(py, || {
            let (earlier, merged, finish) = held.get();
            // SAFETY: all these arrays are new, row-major, and of the shapes and sizes that the merge has.
            unsafe { states.merge(lens, &factor, earlier, merged, *finish) }
        })?;
        let results = results.iter().map(|(_, array)| Ok(array.object.clone().into_any()));
        results.chain(merged.as_ref().map(|fields| self.records(py, fields))).collect()
    }
}
