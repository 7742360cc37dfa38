//! One run of an operator on NumPy arrays, and its gradients.

use crate::arguments::{self, Object, choice};
use crate::array::{Array, Descr, element_type, native};
use crate::operator::Operator;
use crate::{raise, signals};
use ndpool::raw::{DType, Extras, Goal, Mask, RawArgs, RawPicks, RawPlan, Samples};
use ndpool::{Layout, Scratch};
use numpy::prelude::*;
use numpy::{PyArrayDescr, PyUntypedArray};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use std::ptr::null;
use std::sync::Arc;

/// Calls on fewer cells than this keep the GIL: getting it back from a busy thread would take far longer than they do.
const TINY: usize = 8192;

type NumPy<'py> = Bound<'py, PyUntypedArray>;

/// The fields of `ndpool._call.Operands`.
#[derive(Default, FromPyObject)]
pub struct Operands<'py> {
    dtype: Option<Object<'py>>,
    weights: Option<NumPy<'py>>,
    seed: Option<Object<'py>>,
    samples: Option<NumPy<'py>>,
    indices: Option<NumPy<'py>>,
    mask: Option<NumPy<'py>>,
}

/// Runs a plan. Unless it is tiny, that frees the GIL and can be interrupted.
///
/// # Safety
/// As for [`RawPlan::run`].
pub unsafe fn run(py: Python<'_>, plan: &RawPlan, args: &RawArgs<'_>) -> PyResult<()> {
    // SAFETY: passed on.
    let run = || Scratch::with_local(|scratch| unsafe { plan.run(args, scratch) });
    let tiny = plan.input_layout().len().max(plan.output_layout().len()) < TINY;
    if tiny { run().map_err(raise) } else { signals::detach(py, run) }
}

/// Operands that have been checked, and are in the layouts of their plan.
pub struct Call<'a, 'py> {
    operator: &'a Operator,
    pub plan: Arc<RawPlan>,
    pub input: Array<'py>,
    pub result_type: Descr<'py>,
    weights: Option<Array<'py>>,
    seed: Option<u64>,
    samples: Option<Array<'py>>,
    /// Those that unpooling reads.
    indices: Option<Array<'py>>,
    pub mask: Option<Array<'py>>,
}

impl<'a, 'py> Call<'a, 'py> {
    pub fn new(operator: &'a Operator, x: &NumPy<'py>, operands: Operands<'py>) -> PyResult<Self> {
        let (py, input) = (x.py(), Array::readable("the input", x)?);
        let asked = operands.dtype.map(|dtype| native(PyArrayDescr::new(py, dtype)?)).transpose()?;
        let types = (input.dtype, asked.as_ref().map(|descr| element_type("the result", descr)).transpose()?);
        let plan = operator.plan(input.shape(), input.strides(), types)?;
        let result_type = asked.unwrap_or_else(|| match plan.output_type() {
            same if same == input.dtype => input.object.dtype(),
            DType::U64 => numpy::dtype::<u64>(py),
            _ => numpy::dtype::<i64>(py),
        });
        let weights = operands.weights.map(|weights| {
            plan.check_weights_shape(weights.shape()).map_err(raise)?;
            Array::row_major("weights", &weights, input.object.dtype())
        });
        let indices = operands.indices.map(|indices| {
            if !b"iu".contains(&indices.dtype().kind()) && !indices.is_empty() {
                return Err(PyTypeError::new_err(format!(
                    "indices has dtype {}, but must hold integers",
                    indices.dtype()
                )));
            }
            Array::conformed(
                "indices",
                &indices,
                numpy::dtype::<i64>(py),
                "the input",
                input.shape(),
                plan.gradient_layout().strides(),
            )
        });
        Ok(Self {
            weights: weights.transpose()?,
            indices: indices.transpose()?,
            mask: operands.mask.map(|mask| read_mask(&plan, &mask)).transpose()?,
            seed: operands.seed.as_ref().map(arguments::seed).transpose()?,
            samples: operands.samples.map(|samples| read_samples(operator, input.shape(), samples)).transpose()?,
            operator,
            plan,
            input,
            result_type,
        })
    }

    pub fn forward(
        self,
        with_indices: bool,
        out: Option<&Object<'py>>,
        saving: bool,
    ) -> PyResult<(Object<'py>, Option<Saved>)> {
        let (py, plan) = (self.result_type.py(), &self.plan);
        if with_indices {
            plan.check_indices().map_err(raise)?;
        }
        if saving {
            plan.check_goal(Goal::InputGradient).map_err(raise)?;
        }
        let (dtype, (shape, strides)) = (plan.output_type(), self.operator.result(plan.output_layout()));
        let out = out.map(|out| Array::out(out, dtype, &shape)).transpose()?;
        let read = || {
            [Some(&self.input), self.weights.as_ref(), self.indices.as_ref(), self.samples.as_ref(), self.mask.as_ref()]
                .into_iter()
                .flatten()
        };
        let output = match &out {
            Some(out) if out.has_strides(&strides) && !read().any(|array| out.may_overlap(array)) => out.clone(),
            _ => Array::empty(self.result_type.clone(), dtype, &shape, &strides)?,
        };
        let picks = match plan.saved_size() {
            1 if saving && !with_indices => Some(Array::empty(numpy::dtype::<u8>(py), DType::U8, &shape, &strides)?),
            size if with_indices || (saving && size > 0) => {
                Some(Array::empty(numpy::dtype::<i64>(py), DType::I64, &shape, &strides)?)
            }
            _ => self.indices.clone(),
        };
        let indices = with_indices || plan.unpools();
        let extras = Extras {
            weights: self.weights.as_ref().map(Array::parts),
            seed: self.seed,
            samples: self.samples.as_ref().map(as_samples),
            mask: self.mask.as_ref().map(as_mask),
        };
        let args = RawArgs {
            picks: raw_picks(picks.as_ref(), indices),
            disposable: out.is_none(),
            extras,
            ..RawArgs::new(self.input.start(), output.start())
        };
        // SAFETY: the plan was made for the input, the other arrays have been put in its layouts, and those that are
        // written overlap nothing. This function holds references to them all.
        unsafe { run(py, plan, &args)? };

        // What the user can reach and is written now, or may well be later, is copied for the backward pass.
        let kept = |array: &Array<'py>| {
            if out.as_ref().is_some_and(|out| out.may_overlap(array)) { array.copy() } else { Ok(array.clone()) }
        };
        let saved = saving.then(|| {
            let input = plan.needs_input().then(|| kept(&self.input)).transpose()?;
            let picks =
                picks.as_ref().map(|picks| if indices { picks.copy() } else { Ok(picks.clone()) }).transpose()?;
            let plan = match &input {
                Some(input) => self.operator.plan(input.shape(), input.strides(), (input.dtype, Some(dtype)))?,
                None => Arc::clone(plan),
            };
            let mask = self.mask.as_ref().filter(|_| picks.is_none());
            PyResult::Ok(Saved {
                mask: mask.map(|mask| read_mask(&plan, &mask.copy()?.object)?.detached()).transpose()?,
                plan,
                result: (shape.to_vec(), strides.to_vec()),
                types: [self.input.object.dtype().unbind(), self.result_type.clone().unbind()],
                input: input.map(Array::detached).transpose()?,
                weights: self.weights.as_ref().map(|weights| weights.copy()?.detached()).transpose()?,
                picks: picks.map(Array::detached).transpose()?,
                indices,
            })
        });
        let saved = saved.transpose()?;
        let result = match out {
            Some(out) if !out.object.is(&output.object) => out.assign(&output.object).map(|()| out)?,
            _ => output,
        };
        match picks.filter(|_| with_indices) {
            Some(indices) => Ok(((result.object, indices.object).into_pyobject(py)?.into_any(), saved)),
            None => Ok((result.object.into_any(), saved)),
        }
    }
}

fn raw_picks(picks: Option<&Array<'_>>, indices: bool) -> RawPicks {
    match picks {
        None => RawPicks::None,
        Some(picks) if indices => RawPicks::Indices(picks.start().cast()),
        Some(picks) => RawPicks::Saved(picks.start()),
    }
}

fn read_mask<'py>(plan: &RawPlan, mask: &NumPy<'py>) -> PyResult<Array<'py>> {
    if !b"biu".contains(&mask.dtype().kind()) {
        return Err(PyTypeError::new_err(format!(
            "mask has dtype {}, but must be bool or an integer type",
            mask.dtype()
        )));
    }
    let layout = plan.mask_layout(mask.shape()).map_err(raise)?;
    // A view of our own, since a run reads its shape without the GIL.
    let mask = mask.call_method0("view")?.cast_into()?;
    Array::conformed("mask", &mask, numpy::dtype::<bool>(mask.py()), "", layout.shape(), layout.strides())
}

fn as_mask<'a>(mask: &'a Array<'_>) -> Mask<'a> {
    Mask { start: mask.start(), shape: mask.shape() }
}

/// PyTorch's `_random_samples`, in the core's order.
fn read_samples<'py>(operator: &Operator, shape: &[usize], mut samples: NumPy<'py>) -> PyResult<Array<'py>> {
    let (py, pooled) = (samples.py(), operator.axes.len());
    let planes = (0..shape.len()).filter(|&axis| !operator.pools(axis, shape.len())).map(|axis| shape[axis]);
    let wanted: Vec<usize> = planes.chain([pooled]).collect();
    if samples.shape() != wanted && samples.shape() != [&[1], &wanted[..]].concat() {
        return Err(PyValueError::new_err(format!(
            "_random_samples has shape {:?}, but must have {wanted:?}",
            samples.shape()
        )));
    }
    if pooled == 2 {
        // In 2-D, and only there, PyTorch has the width's sample first.
        samples = py.import("numpy")?.call_method1("flip", (samples, -1))?.cast_into()?;
    }
    let wide = element_type("_random_samples", &samples.dtype())? == DType::F64;
    Array::row_major("_random_samples", &samples, if wide { numpy::dtype::<f64>(py) } else { numpy::dtype::<f32>(py) })
}

fn as_samples<'a>(samples: &'a Array<'_>) -> Samples<'a> {
    let (start, len) = samples.parts();
    // SAFETY: `read_samples` made the array dense, and of one of these types.
    unsafe {
        match samples.dtype {
            DType::F64 => Samples::F64(std::slice::from_raw_parts(start.cast(), len)),
            _ => Samples::F32(std::slice::from_raw_parts(start.cast(), len)),
        }
    }
}

/// What the gradients of one call need.
#[pyclass(frozen, module = "ndpool._native")]
pub struct Saved {
    plan: Arc<RawPlan>,
    /// The shape and strides of the result.
    result: (Vec<usize>, Vec<isize>),
    /// Of the input and of the result.
    types: [Py<PyArrayDescr>; 2],
    input: Option<Py<PyUntypedArray>>,
    weights: Option<Py<PyUntypedArray>>,
    mask: Option<Py<PyUntypedArray>>,
    picks: Option<Py<PyUntypedArray>>,
    /// Whether the picks are indices.
    indices: bool,
}

pub fn goal(wrt: &Object<'_>) -> PyResult<Goal> {
    choice("wrt", wrt, &[("input", Goal::InputGradient), ("weights", Goal::WeightsGradient), ("p", Goal::PGradient)])
}

#[pymethods]
impl Saved {
    /// Whether there is a gradient with respect to this.
    fn has(&self, wrt: &Object<'_>) -> PyResult<bool> {
        Ok(self.plan.check_goal(goal(wrt)?).is_ok())
    }

    fn backward<'py>(&self, dy: &NumPy<'py>, wrt: &Object<'py>) -> PyResult<NumPy<'py>> {
        let (py, plan, goal) = (dy.py(), &self.plan, goal(wrt)?);
        plan.check_goal(goal).map_err(raise)?;
        let [input_type, result_type] = self.types.each_ref().map(|descr| descr.bind(py).clone());
        let upstream = Array::conformed("the gradient", dy, result_type, "the result", &self.result.0, &self.result.1)?;
        let kept = |array: &Option<Py<PyUntypedArray>>| {
            array.as_ref().map(|array| Array::readable("", array.bind(py))).transpose()
        };
        let (input, weights, mask, picks) =
            (kept(&self.input)?, kept(&self.weights)?, kept(&self.mask)?, kept(&self.picks)?);
        let (descr, layout) = match (goal, &weights) {
            (Goal::PGradient, _) => (numpy::dtype::<f64>(py), Layout::row_major(&[])),
            (Goal::WeightsGradient, Some(weights)) => (input_type, Layout::row_major(weights.shape())),
            _ => (input_type, plan.gradient_layout()),
        };
        let gradient = Array::empty(descr.clone(), element_type("", &descr)?, layout.shape(), layout.strides())?;
        let args = RawArgs {
            goal,
            picks: raw_picks(picks.as_ref(), self.indices),
            upstream: upstream.start(),
            extras: Extras {
                weights: weights.as_ref().map(Array::parts),
                mask: mask.as_ref().map(as_mask),
                ..Extras::default()
            },
            ..RawArgs::new(input.as_ref().map_or(null(), |input| input.start()), gradient.start())
        };
        // SAFETY: the saved arrays are views that nobody else can reshape, and the other two were just laid out.
        unsafe { run(py, plan, &args)? };
        Ok(gradient.object)
    }
}
