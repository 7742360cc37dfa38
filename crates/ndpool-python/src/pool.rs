//! The class behind every Python function: an operator, and its run on NumPy arrays.

use crate::arguments::{self, Object, entries, flag, integer, sizes};
use crate::array::{Array, element_type, native};
use crate::{plans, raise};
use ndpool::raw::{DType, RawArgs, RawPlan};
use ndpool::{Scratch, Window};
use numpy::prelude::*;
use numpy::{PyArrayDescr, PyUntypedArray};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use std::borrow::Cow;

/// Calls on fewer cells than this keep the GIL: getting it back from a busy thread would take far longer than they do.
const TINY: usize = 8192;

/// A pooling operator, with its arguments read.
#[pyclass(frozen, module = "ndpool._native")]
pub struct Pool {
    pool: ndpool::Pool,
    axes: Option<Vec<isize>>,
    form: Form,
}

/// What a family of Python functions adds to the general call.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    General,
    /// PyTorch's: a channel axis and perhaps a batch axis, beside the pooled ones.
    Named,
    /// The result lacks the pooled axes.
    Squeezed,
}

#[pymethods]
impl Pool {
    #[new]
    #[pyo3(signature = (
        form, op, axes, kernel_size, output_size, stride, padding, dilation, ceil_mode, bins,
        count_include_pad=None, divisor_override=None, /
    ))]
    #[allow(clippy::too_many_arguments)]
    fn new(
        form: u8,
        op: &Object<'_>,
        axes: Option<&Object<'_>>,
        kernel_size: Option<&Object<'_>>,
        output_size: Option<&Object<'_>>,
        stride: Option<&Object<'_>>,
        padding: &Object<'_>,
        dilation: &Object<'_>,
        ceil_mode: &Object<'_>,
        bins: &Object<'_>,
        count_include_pad: Option<&Object<'_>>,
        divisor_override: Option<&Object<'_>>,
    ) -> PyResult<Self> {
        let mut window = match (kernel_size, output_size) {
            (Some(size), None) => Window::sliding(sizes("kernel_size", size)?),
            (None, Some(size)) => Window::adaptive(arguments::output_size(size)?),
            (None, None) => return Err(PyTypeError::new_err("give kernel_size or output_size")),
            (Some(_), Some(_)) => return Err(PyTypeError::new_err("give kernel_size or output_size, not both")),
        };
        if let Some(stride) = stride {
            window = window.stride(sizes("stride", stride)?);
        }
        let window = (window.padding(arguments::padding(padding)?).dilation(sizes("dilation", dilation)?))
            .ceil_mode(flag("ceil_mode", ceil_mode)?)
            .bins(arguments::bins(bins)?);

        let mut pool = ndpool::Pool::new(arguments::reduction(op)?, window);
        let axes = axes.map(|axes| entries(axes, |axis| Ok(integer("axes", axis)? as isize))).transpose()?;
        if let Some(axes) = &axes {
            pool = pool.axes(axes.iter().copied());
        }
        if let Some(include) = count_include_pad {
            pool = pool.count_include_pad(flag("count_include_pad", include)?);
        }
        if let Some(divisor) = divisor_override {
            pool = pool.divisor_override(integer("divisor_override", divisor)?);
        }
        let form = match form {
            0 => Form::General,
            1 => Form::Named,
            _ => Form::Squeezed,
        };
        Ok(Self { pool, axes, form })
    }

    /// The tiles and steps that a call takes, for tuning.
    fn explain(&self, x: &Bound<'_, PyUntypedArray>, return_indices: bool) -> PyResult<String> {
        Ok(plans::plan(&self.pool, &Array::readable("the input's dtype", x)?, None)?.explain(return_indices))
    }

    /// The result, or the result and its indices.
    #[pyo3(signature = (x, return_indices, dtype, out, /))]
    fn forward<'py>(
        &self,
        x: &Bound<'py, PyUntypedArray>,
        return_indices: &Object<'py>,
        dtype: Option<&Object<'py>>,
        out: Option<&Object<'py>>,
    ) -> PyResult<Object<'py>> {
        let py = x.py();
        let input = Array::readable("the input's dtype", x)?;
        self.check_rank(input.shape())?;
        let asked = dtype.map(|dtype| native(PyArrayDescr::new(py, dtype)?)).transpose()?;
        let plan =
            plans::plan(&self.pool, &input, asked.as_ref().map(|descr| element_type("dtype", descr)).transpose()?)?;
        let with_indices = flag("return_indices", return_indices)?;
        if with_indices {
            plan.check_indices().map_err(raise)?;
        }

        let (dtype, (shape, strides)) = (plan.output_type(), self.result_layout(&plan));
        let out = out.map(|out| Array::out(out, dtype, &shape)).transpose()?;
        let output = match &out {
            Some(out) if out.has_strides(&strides) && !out.may_overlap(&input) => out.clone(),
            _ => {
                let descr = asked.unwrap_or_else(|| match dtype {
                    DType::U64 if dtype != input.dtype => numpy::dtype::<u64>(py),
                    DType::I64 if dtype != input.dtype => numpy::dtype::<i64>(py),
                    _ => input.object.dtype(),
                });
                Array::empty(descr, dtype, &shape, &strides)?
            }
        };
        let indices =
            with_indices.then(|| Array::empty(numpy::dtype::<i64>(py), DType::I64, &shape, &strides)).transpose()?;

        let args = RawArgs {
            input: input.start(),
            output: output.start(),
            indices: indices.as_ref().map(|it| it.start().cast()),
        };
        // SAFETY: the plan was made for the input, and the outputs have its result's layout and overlap nothing. This
        // function holds references to them all.
        let run = || Scratch::with_local(|scratch| unsafe { plan.run(args, scratch) });
        if plan.input_layout().len().max(plan.output_layout().len()) < TINY { run() } else { py.detach(run) }
            .map_err(raise)?;

        let result = match out {
            Some(out) if !out.object.is(&output.object) => out.assign(&output.object).map(|()| out)?,
            _ => output,
        };
        match indices {
            Some(indices) => Ok((result.object, indices.object).into_pyobject(py)?.into_any()),
            None => Ok(result.object.into_any()),
        }
    }
}

impl Pool {
    fn axes(&self) -> &[isize] {
        self.axes.as_deref().unwrap_or_default()
    }

    fn check_rank(&self, shape: &[usize]) -> PyResult<()> {
        let pooled = self.axes().len();
        if self.form == Form::Named && !(pooled + 1..=pooled + 2).contains(&shape.len()) {
            return Err(PyValueError::new_err(format!(
                "input has shape {shape:?}, but {pooled}-D pooling takes {} axes, or {} with a batch axis; \
                 ndpool.pool takes any axes of any array",
                pooled + 1,
                pooled + 2,
            )));
        }
        Ok(())
    }

    /// The shape and strides of the result as Python sees it.
    fn result_layout<'a>(&self, plan: &'a RawPlan) -> (Cow<'a, [usize]>, Cow<'a, [isize]>) {
        let (shape, strides) = (plan.output_layout().shape(), plan.output_layout().strides());
        if self.form != Form::Squeezed {
            return (shape.into(), strides.into());
        }
        let pooled = |axis| self.axes().iter().any(|given| given.rem_euclid(shape.len() as isize) == axis as isize);
        let kept = (0..shape.len()).filter(|&axis| self.axes.is_some() && !pooled(axis));
        let (shape, strides): (Vec<_>, Vec<_>) = kept.map(|axis| (shape[axis], strides[axis])).unzip();
        (shape.into(), strides.into())
    }
}
