//! Plans on raw addresses, for `ndpool.torch`: tensors of any type need no detour through NumPy.

use crate::arguments::{self, Object, choice};
use crate::call::{goal, operand, run};
use crate::operator::Operator;
use crate::raise;
use ndpool::raw::{ByOperand, DType, Goal, RawArgs, RawArray, RawPlan, Samples};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt};
use std::ptr::with_exposed_provenance_mut as pointer;
use std::sync::Arc;

pub fn dtype(name: &str, value: &Object<'_>) -> PyResult<DType> {
    choice(name, value, &DType::ALL.map(|dtype| (dtype.name(), dtype)))
}

/// An operator on one shape, strides and type. Its attributes say what a run must be given.
#[pyclass(frozen, module = "ndpool._native")]
pub struct Plan {
    plan: Arc<RawPlan>,
    /// Those of the result.
    #[pyo3(get)]
    shape: Vec<usize>,
    #[pyo3(get)]
    strides: Vec<isize>,
    #[pyo3(get)]
    dtype: &'static str,
    #[pyo3(get)]
    gradient_strides: Vec<isize>,
    /// The bytes for each output that a backward pass needs saved.
    #[pyo3(get)]
    saved_size: usize,
    #[pyo3(get)]
    needs_input: bool,
}

#[pymethods]
impl Plan {
    #[new]
    fn new(
        operator: &Operator,
        shape: Vec<usize>,
        strides: Vec<isize>,
        input_type: &Object<'_>,
        result_type: Option<&Object<'_>>,
    ) -> PyResult<Self> {
        let types =
            (dtype("the input's dtype", input_type)?, result_type.map(|name| dtype("dtype", name)).transpose()?);
        let plan = operator.plan(&shape, strides.iter().copied(), types)?;
        let (shape, strides) = operator.result(plan.output_layout());
        Ok(Self {
            shape: shape.into(),
            strides: strides.into(),
            dtype: plan.output_type().name(),
            gradient_strides: plan.gradient_layout().strides().into(),
            saved_size: plan.saved_size(),
            needs_input: plan.needs_input(),
            plan,
        })
    }

    /// For each axis, what a cell adds to a pick of one byte, and the cells from one tap to the next.
    fn tap_strides(&self) -> Vec<(isize, usize)> {
        self.plan.tap_strides().into_iter().zip(self.plan.dilations()).collect()
    }

    /// The dtype and the strides that a run wants for an operand of this shape. It refuses a wrong shape.
    fn expects(&self, name: &Object<'_>, shape: Vec<usize>) -> PyResult<(&'static str, Vec<isize>)> {
        let (dtype, layout) = self.plan.expects(operand(name)?, &shape).map_err(raise)?;
        Ok((dtype.name(), layout.strides().into()))
    }

    /// Runs the plan on memory that the caller vouches for.
    ///
    /// `arrays` has the address of each operand by its name, or `(address, shape, dtype)` if the plan leaves those open.
    /// `samples` is an address, a number of cells, and whether they are f64.
    #[pyo3(signature = (threads, wrt, arrays, seed=None, samples=None, /))]
    fn run(
        &self,
        threads: usize,
        wrt: Option<&Object<'_>>,
        arrays: &Bound<'_, PyDict>,
        seed: Option<&Object<'_>>,
        samples: Option<(usize, usize, bool)>,
    ) -> PyResult<()> {
        let mut given = ByOperand::<(usize, Vec<usize>, Option<DType>)>::default();
        for (name, array) in arrays {
            given[operand(&name)?] = Some(if array.is_instance_of::<PyInt>() {
                (array.extract()?, Vec::new(), None)
            } else {
                let (start, shape, own): (usize, Vec<usize>, Object<'_>) = array.extract()?;
                (start, shape, Some(dtype("dtype", &own)?))
            });
        }
        let (goal, seed) = (wrt.map_or(Ok(Goal::Result), goal)?, seed.map(arguments::seed).transpose()?);
        // SAFETY: the only caller is `ndpool.torch`, which lays out its tensors by this plan and holds them meanwhile.
        unsafe {
            let samples = samples.map(|(start, len, wide)| match (len, wide) {
                (0, _) => Samples::F32(&[]),
                (_, true) => Samples::F64(std::slice::from_raw_parts(pointer(start), len)),
                (_, false) => Samples::F32(std::slice::from_raw_parts(pointer(start), len)),
            });
            let operands = given.map(|(start, shape, dtype)| RawArray { start: pointer(*start), shape, dtype: *dtype });
            let args = RawArgs { goal, arrays: operands, seed, samples, accumulate: false, disposable: true };
            crate::torch_threads::install(threads, || run(arrays.py(), &self.plan, &args))
        }
    }
}
