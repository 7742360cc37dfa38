//! Plans on raw addresses, for `ndpool.torch`: tensors of any type need no detour through NumPy.

use crate::arguments::{self, Object, choice};
use crate::call::{goal, run};
use crate::operator::Operator;
use crate::raise;
use ndpool::raw::{DType, Extras, Goal, Mask, RawArgs, RawPicks, RawPlan, Samples, Team};
use pyo3::prelude::*;
use std::ptr::with_exposed_provenance_mut as pointer;
use std::sync::Arc;

fn dtype(name: &str, value: &Object<'_>) -> PyResult<DType> {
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

    fn check_weights_shape(&self, shape: Vec<usize>) -> PyResult<()> {
        self.plan.check_weights_shape(&shape).map_err(raise)
    }

    fn mask_strides(&self, shape: Vec<usize>) -> PyResult<Vec<isize>> {
        Ok(self.plan.mask_layout(&shape).map_err(raise)?.strides().into())
    }

    /// Runs the plan on memory that the caller vouches for: each address is of an array with the layout and type that
    /// the attributes say, or 0 if there is none. `weights` is `(address, cells)`, and `samples` also says if it is f64.
    /// `mask` is `(address, shape)`.
    #[pyo3(signature = (threads, wrt, input, output, indices, saved, upstream=0, weights=None, seed=None, samples=None, mask=None, /))]
    #[allow(clippy::too_many_arguments)]
    fn run(
        &self,
        py: Python<'_>,
        threads: usize,
        wrt: Option<&Object<'_>>,
        input: usize,
        output: usize,
        indices: Option<usize>,
        saved: Option<usize>,
        upstream: usize,
        weights: Option<(usize, usize)>,
        seed: Option<&Object<'_>>,
        samples: Option<(usize, usize, bool)>,
        mask: Option<(usize, Vec<usize>)>,
    ) -> PyResult<()> {
        let picks = match (indices, saved) {
            (Some(indices), _) => RawPicks::Indices(pointer(indices)),
            (_, Some(saved)) => RawPicks::Saved(pointer(saved)),
            _ => RawPicks::None,
        };
        // SAFETY: the only caller is `ndpool.torch`, which lays out its tensors by this plan and holds them meanwhile.
        unsafe {
            let samples = samples.map(|(start, len, wide)| match (len, wide) {
                (0, _) => Samples::F32(&[]),
                (_, true) => Samples::F64(std::slice::from_raw_parts(pointer(start), len)),
                (_, false) => Samples::F32(std::slice::from_raw_parts(pointer(start), len)),
            });
            let weights = weights.map(|(start, len)| (pointer::<u8>(start).cast_const(), len));
            let mask = mask.as_ref().map(|(start, shape)| Mask { start: pointer(*start), shape });
            let args = RawArgs {
                goal: wrt.map_or(Ok(Goal::Result), goal)?,
                picks,
                disposable: true,
                upstream: pointer(upstream),
                extras: Extras { weights, seed: seed.map(arguments::seed).transpose()?, samples, mask },
                ..RawArgs::new(pointer(input), pointer(output))
            };
            Team { threads, run: crate::torch_threads::run }.install(|| run(py, &self.plan, &args))
        }
    }
}
