//! One run of an operator on NumPy arrays, and its gradients.

use crate::arguments::{self, Object, check_flags, choice};
use crate::array::{Array, Descr, element_type, native};
use crate::operator::Operator;
use crate::{raise, signals};
use ndpool::raw::{ByOperand, DType, Goal, Operand, RawArgs, RawPlan, Samples, Scalar};
use ndpool::{Layout, Reduction, Scratch};
use numpy::prelude::*;
use numpy::{PyArrayDescr, PyReadonlyArrayDyn, PyUntypedArray};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use std::sync::Arc;

pub type NumPy<'py> = Bound<'py, PyUntypedArray>;

/// `ndpool._call.Operands`.
#[derive(Default)]
pub struct Operands<'py> {
    dtype: Option<Object<'py>>,
    seed: Option<Object<'py>>,
    samples: Option<NumPy<'py>>,
    arrays: ByOperand<NumPy<'py>>,
}

impl<'py> FromPyObject<'_, 'py> for Operands<'py> {
    type Error = PyErr;

    fn extract(operands: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let mut read = Self::default();
        for (name, value) in operands.getattr(intern!(operands.py(), "_fields"))?.try_iter()?.zip(operands.try_iter()?)
        {
            let (name, value) = (name?, value?);
            match name.extract()? {
                _ if value.is_none() => {}
                "dtype" => read.dtype = Some(value),
                "seed" => read.seed = Some(value),
                "samples" => read.samples = Some(value.cast_into()?),
                _ => read.arrays[operand(&name)?] = Some(value.cast_into()?),
            }
        }
        Ok(read)
    }
}

pub fn operand(name: &Object<'_>) -> PyResult<Operand> {
    choice("an operand", name, &Operand::ALL.map(|operand| (operand.name(), operand)))
}

/// Runs a plan. Unless it is tiny, that frees the GIL and can be interrupted.
///
/// # Safety
/// As for [`RawPlan::run`].
pub unsafe fn run(py: Python<'_>, plan: &RawPlan, args: &RawArgs<'_>) -> PyResult<()> {
    // SAFETY: that is this function's precondition.
    let run = || Scratch::with_local(|scratch| unsafe { plan.run(args, scratch) });
    // Getting the GIL back from a busy thread would take far longer than a tiny call does.
    if plan.is_tiny() { run().map_err(raise) } else { signals::detach(py, run) }
}

/// Operands that have been checked, and are in the layouts of their plan.
pub struct Call<'a, 'py> {
    operator: &'a Operator,
    pub plan: Arc<RawPlan>,
    pub input: Array<'py>,
    pub result_type: Descr<'py>,
    /// All that it reads beside its input.
    pub others: ByOperand<Array<'py>>,
    seed: Option<u64>,
    samples: Option<Array<'py>>,
}

impl<'a, 'py> Call<'a, 'py> {
    pub fn new(operator: &'a Operator, x: &NumPy<'py>, operands: Operands<'py>) -> PyResult<Self> {
        let (py, input) = (x.py(), Array::readable("the input", x)?);
        let asked = operands.dtype.map(|dtype| native(PyArrayDescr::new(py, dtype)?)).transpose()?;
        let types = (input.dtype, asked.as_ref().map(|descr| element_type("the result", descr)).transpose()?);
        let plan = operator.plan(input.shape(), input.strides(), types)?;
        let result_type = match asked {
            Some(asked) => asked,
            None if plan.output_type() == input.dtype => input.object.dtype(),
            None => PyArrayDescr::new(py, plan.output_type().name())?,
        };
        Ok(Self {
            others: operands.arrays.try_map(|operand, array| expected(&plan, operand, array))?,
            seed: operands.seed.as_ref().map(arguments::seed).transpose()?,
            samples: operands.samples.map(|samples| read_samples(operator, input.shape(), samples)).transpose()?,
            operator,
            plan,
            input,
            result_type,
        })
    }

    /// Its input, and all else that it reads.
    pub fn args(&self) -> RawArgs<'_> {
        let arrays = self.others.map(Array::raw).with(Operand::Input, self.input.raw());
        RawArgs { arrays, seed: self.seed, samples: self.samples.as_ref().map(as_samples), ..RawArgs::default() }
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
        let (shape, strides) = self.operator.result(plan.output_layout());
        let out = out.map(|out| Array::out(out, plan.output_type(), &shape)).transpose()?;
        let read = || self.others.iter().map(|(_, array)| array).chain([&self.input]).chain(&self.samples);
        let output = match &out {
            Some(out) if out.has_strides(&strides) && !read().any(|array| out.may_overlap(array)) => out.clone(),
            _ => Array::empty(self.result_type.clone(), &shape, &strides)?,
        };
        let argmax = match plan.saved_size() {
            _ if with_indices => Some((Operand::Indices, numpy::dtype::<i64>(py))),
            size if size == 0 || !saving => None,
            size => Some((Operand::Picks, if size == 1 { numpy::dtype::<u8>(py) } else { numpy::dtype::<i64>(py) })),
        };
        let argmax = argmax
            .map(|(operand, descr)| Array::empty(descr, &shape, &strides).map(|array| (operand, array)))
            .transpose()?;
        let mut args = RawArgs { disposable: out.is_none(), ..self.args() };
        args.arrays[Operand::Output] = Some(output.raw());
        if let Some((operand, array)) = &argmax {
            args.arrays[*operand] = Some(array.raw());
        }
        // SAFETY: the plan was made for the input, the other arrays have been put in its layouts, and those that are
        // written overlap nothing. This function holds references to them all.
        unsafe { run(py, plan, &args)? };

        let saved = saving.then(|| self.saved(argmax.clone(), (shape.to_vec(), strides.to_vec()))).transpose()?;
        let result = match out {
            Some(out) if !out.object.is(&output.object) => out.assign(&output.object).map(|()| out)?,
            _ => output,
        };
        match argmax.filter(|_| with_indices) {
            Some((_, indices)) => Ok(((result.object, indices.object).into_pyobject(py)?.into_any(), saved)),
            None => Ok((result.object.into_any(), saved)),
        }
    }

    /// Keeps what the gradients need. All that the user can reach is copied, since it may be changed before they are.
    fn saved(&self, argmax: Option<(Operand, Array<'py>)>, result: (Vec<usize>, Vec<isize>)) -> PyResult<Saved> {
        let (mut plan, mut input) = (Arc::clone(&self.plan), self.input.clone());
        let needs_input = plan.needs_input() || Operand::WEIGHTS.iter().any(|&own| self.others[own].is_some());
        if needs_input {
            let dense = plan.gradient_layout();
            input = Array::empty(input.object.dtype(), dense.shape(), dense.strides())?;
            input.assign(&self.input.object)?;
            plan = self.operator.plan(input.shape(), input.strides(), (input.dtype, Some(plan.output_type())))?;
        }
        // No argmax names a masked cell.
        let others =
            self.others.clone().with(Operand::Mask, self.others[Operand::Mask].clone().filter(|_| argmax.is_none()));
        let mut arrays = others.try_map(|operand, array| expected(&plan, operand, &array.copy()?.object))?;
        if let Some((operand, array)) = argmax {
            arrays[operand] = Some(if operand == Operand::Indices { array.copy()? } else { array });
        }
        let types = [input.object.dtype().unbind(), self.result_type.clone().unbind()];
        arrays[Operand::Input] = needs_input.then_some(input);
        Ok(Saved { arrays: arrays.try_map(|_, array| array.clone().detached())?, plan, result, types })
    }
}

/// An operand as a plan expects it: the array itself, or else a copy.
fn expected<'py>(plan: &RawPlan, operand: Operand, array: &NumPy<'py>) -> PyResult<Array<'py>> {
    let (dtype, layout) = plan.expects(operand, array.shape()).map_err(raise)?;
    let array = conformed(operand, array, layout)?;
    // A mean is as large as its cells, whatever its weights are.
    if operand == Operand::Weights && array.dtype != dtype && plan.name() == Reduction::Weighted.name() {
        check_weights_fit(&array.object, dtype)?;
    }
    Ok(array)
}

/// An operand in a dense layout, and in a type that it may have.
pub fn conformed<'py>(operand: Operand, array: &NumPy<'py>, layout: Layout) -> PyResult<Array<'py>> {
    let (py, name, own) = (array.py(), operand.name(), array.dtype());
    let descr = match operand {
        Operand::Mask => check_flags(name, array).map(|()| numpy::dtype::<bool>(py))?,
        Operand::Indices | Operand::Offsets if !b"iu".contains(&own.kind()) && !array.is_empty() => {
            return Err(PyTypeError::new_err(format!("{name} has dtype {own}, but must hold integers")));
        }
        Operand::Indices | Operand::Offsets => numpy::dtype::<i64>(py),
        Operand::AxisWeights => element_type(name, &own).map(|_| numpy::dtype::<f64>(py))?,
        _ => native(own)?,
    };
    // A view of our own, since a run reads its shape without the GIL.
    let view = array.call_method0("view")?.cast_into()?;
    Array::conformed(name, &view, descr, "", layout.shape(), layout.strides())
}

/// Refuses finite weights that would be infinite in the input's type.
fn check_weights_fit(weights: &NumPy<'_>, dtype: DType) -> PyResult<()> {
    let doubles = Array::row_major("weights", weights, numpy::dtype::<f64>(weights.py()))?.object;
    let doubles: PyReadonlyArrayDyn<'_, f64> = doubles.extract()?;
    match doubles.as_array().iter().find(|&&weight| !Scalar::Real(weight).fits(dtype)) {
        Some(weight) => {
            Err(PyValueError::new_err(format!("weights holds {weight}, which the input's {dtype} cannot hold")))
        }
        None => Ok(()),
    }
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
    let (start, len) = (samples.start(), samples.object.len());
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
    arrays: ByOperand<Py<PyUntypedArray>>,
}

pub fn goal(wrt: &Object<'_>) -> PyResult<Goal> {
    let [weights, of_axes, of_cells] = Operand::WEIGHTS.map(|own| (own.name(), Goal::WeightsGradient(own)));
    choice("wrt", wrt, &[("input", Goal::InputGradient), weights, of_axes, of_cells, ("p", Goal::PGradient)])
}

#[pymethods]
impl Saved {
    /// Whether there is a gradient with respect to this.
    fn has(&self, wrt: &Object<'_>) -> PyResult<bool> {
        Ok(match goal(wrt)? {
            Goal::WeightsGradient(weights) => self.arrays[weights].is_some(),
            goal => self.plan.check_goal(goal).is_ok(),
        })
    }

    /// The taps along each pooled axis.
    #[getter]
    fn kernel_size(&self) -> Vec<usize> {
        self.plan.kernel_shape()
    }

    fn backward<'py>(&self, dy: &NumPy<'py>, wrt: &Object<'py>) -> PyResult<NumPy<'py>> {
        let (py, plan, goal) = (dy.py(), &self.plan, goal(wrt)?);
        plan.check_goal(goal).map_err(raise)?;
        let [input_type, result_type] = self.types.each_ref().map(|descr| descr.bind(py).clone());
        let upstream = Array::conformed("the gradient", dy, result_type, "the result", &self.result.0, &self.result.1)?;
        let saved = self.arrays.try_map(|operand, array| Array::readable(operand.name(), array.bind(py)))?;
        let (descr, layout) = match goal {
            Goal::PGradient => (numpy::dtype::<f64>(py), Layout::row_major(&[])),
            Goal::WeightsGradient(own) => {
                let weights = saved[own]
                    .as_ref()
                    .ok_or_else(|| PyTypeError::new_err(format!("the call had no {}", own.name())))?;
                (input_type, plan.expects(own, weights.shape()).map_err(raise)?.1)
            }
            _ => (input_type, plan.gradient_layout()),
        };
        let gradient = Array::empty(descr, layout.shape(), layout.strides())?;
        let arrays =
            saved.map(Array::raw).with(Operand::Upstream, upstream.raw()).with(Operand::Output, gradient.raw());
        let args = RawArgs { goal, arrays, ..RawArgs::default() };
        // SAFETY: the saved arrays are views that nobody else can reshape, and the other two were just laid out.
        unsafe { run(py, plan, &args)? };
        Ok(gradient.object)
    }
}
