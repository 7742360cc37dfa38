//! Arrays that are pooled a part at a time, as Dask's are.

use crate::arguments::check_flag_type;
use crate::array::{Descr, element_type};
use crate::call::operand;
use crate::operator::Operator;
use crate::raise;
use ndpool::Layout;
use ndpool::raw::{ByOperand, DType, Operand, RawArgs, RawArray, RawPlan};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use std::num::NonZeroUsize;
use std::sync::Arc;

/// The windows of an operator on an array that need not exist.
#[pyclass(frozen, module = "ndpool._native")]
pub struct Whole {
    pub plan: Arc<RawPlan>,
    pub input_type: DType,
    /// That of the result, with all the input's axes.
    #[pyo3(get)]
    shape: Vec<usize>,
    /// The pooled axes, in the array's order.
    #[pyo3(get)]
    axes: Vec<usize>,
}

#[pymethods]
impl Whole {
    #[new]
    fn new(operator: &Operator, shape: Vec<usize>, dtype: Descr<'_>, asked: Option<Descr<'_>>) -> PyResult<Self> {
        let asked = asked.map(|descr| element_type("the result", &descr)).transpose()?;
        let types = (element_type("the input", &dtype)?, asked);
        let plan = operator.plan(&shape, Layout::row_major(&shape).strides().iter().copied(), types)?;
        let axes = (0..shape.len()).filter(|&axis| operator.pools(axis, shape.len())).collect();
        Ok(Self { shape: plan.output_layout().shape().into(), axes, plan, input_type: types.0 })
    }

    /// Whether the reduction has partial states that can be merged.
    #[getter]
    pub fn mergeable(&self) -> bool {
        self.plan.states(false, None, false).is_some()
    }

    /// Whether weights of this shape are per channel. It refuses a wrong one.
    fn weights_are_per_channel(&self, shape: Vec<usize>) -> PyResult<bool> {
        self.plan.weights_are_per_channel(&shape).map_err(raise)
    }

    /// Refuses operands that a run would for their shapes and types, which are given by their names.
    fn check(&self, operands: &Bound<'_, PyDict>) -> PyResult<()> {
        let mut shapes = ByOperand::<Vec<usize>>::default().with(Operand::Input, Vec::new());
        for (name, given) in operands {
            let (operand, (shape, dtype)) = (operand(&name)?, given.extract::<(Vec<usize>, Descr<'_>)>()?);
            check_flag_type(operand.name(), &dtype)?;
            shapes[operand] = Some(shape);
        }
        let arrays = shapes.map(|shape| RawArray::new(std::ptr::null::<u8>(), shape));
        self.plan.request(&RawArgs { arrays, ..RawArgs::default() }).map(drop).map_err(raise)
    }

    /// The start and the end of the cells that windows `start..end` of an axis need.
    fn cells_with_halo(&self, axis: usize, start: usize, end: usize) -> PyResult<(usize, usize)> {
        self.plan.cells_with_halo(axis, start..end).map(|cells| (cells.start, cells.end)).map_err(raise)
    }

    /// How many windows of an axis it takes to advance by about `cells`.
    fn windows_in(&self, axis: usize, cells: usize) -> PyResult<usize> {
        self.plan.windows_in(axis, cells).map_err(raise)
    }
}

/// The operator for a `(start, end)` of the windows on each axis, which takes just their cells.
#[pyfunction]
pub fn part_operator(whole: &Operator, shape: Vec<usize>, windows: Vec<(usize, usize)>) -> Operator {
    whole.part(shape, windows.into_iter().map(|(start, end)| start..end).collect())
}

/// Gives this thread's calls a number of threads of their own, or with `None` takes it away. Returns what they had.
#[pyfunction]
pub fn override_threads(threads: Option<NonZeroUsize>) -> Option<NonZeroUsize> {
    ndpool::raw::override_threads(threads)
}
