//! The class behind every Python function: an operator with its arguments read.

use crate::arguments::{self, Object, choice, entries, flag, integer, real, sizes};
use crate::call::{Call, Operands, Saved};
use crate::plans;
use ndpool::raw::{DType, RawPlan};
use ndpool::{Layout, Pool, Unpool, Window};
use numpy::PyUntypedArray;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

#[derive(Clone, PartialEq)]
pub enum Core {
    Pool(Pool),
    Unpool(Unpool),
    /// A range of windows on each axis of an array of this shape.
    Part(Arc<Core>, Vec<usize>, Vec<Range<usize>>),
}

/// What a family of Python functions makes of the arguments, and of the result.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    General,
    /// The result lacks the pooled axes.
    Squeezed,
    /// PyTorch's, as are the rest: a channel axis and perhaps a batch axis, beside the pooled ones.
    Named,
    /// `output_size` is a number of windows, or a ratio.
    Fractional,
    FractionalRatio,
    /// `output_size` is the levels, and the result has one axis for all bins.
    Pyramid,
    Unpool,
}

#[pyclass(frozen, module = "ndpool._native")]
pub struct Operator {
    core: Arc<Core>,
    pub axes: Vec<isize>,
    pub form: Form,
}

#[pymethods]
impl Operator {
    #[new]
    #[pyo3(signature = (
        form, op, axes, kernel_size, output_size, stride, padding, dilation, ceil_mode, bins,
        count_include_pad=None, divisor_override=None, p=None, eps=None, training=None,
        median=None, skip_nan=None, min_count=None, empty=None, /
    ))]
    #[allow(clippy::too_many_arguments)]
    fn new(
        form: &Object<'_>,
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
        p: Option<&Object<'_>>,
        eps: Option<&Object<'_>>,
        training: Option<&Object<'_>>,
        median: Option<&Object<'_>>,
        skip_nan: Option<&Object<'_>>,
        min_count: Option<&Object<'_>>,
        empty: Option<&Object<'_>>,
    ) -> PyResult<Self> {
        let form = choice("form", form, FORMS)?;
        let mut window = window(form, kernel_size, output_size)?;
        if let Some(stride) = stride {
            window = window.stride(sizes("stride", stride)?);
        }
        let window = window.padding(arguments::padding(padding)?).dilation(sizes("dilation", dilation)?);
        let window = window.ceil_mode(flag("ceil_mode", ceil_mode)?).bins(arguments::bins(bins)?);
        let given = axes.map(|axes| entries(axes, |axis| Ok(integer("axes", axis)? as isize))).transpose()?;

        if form == Form::Unpool {
            let axes = given.unwrap_or_default();
            let mut unpool = Unpool::new(window).axes(axes.clone());
            if let Some(size) = output_size {
                let size = sizes("output_size", size)?;
                // PyTorch drops a batch and a channel entry unseen, even where the input has no batch axis.
                let dropped = if size.len() == axes.len() + 2 && axes.last() == Some(&-1) { 2 } else { 0 };
                unpool = unpool.output_size(size.into_iter().skip(dropped));
            }
            return Ok(Self { core: Arc::new(Core::Unpool(unpool)), axes, form });
        }

        let mut pool = Pool::new(arguments::reduction(op)?, window);
        if let Some(axes) = &given {
            pool = pool.axes(axes.iter().copied());
        }
        if let Some(include) = count_include_pad {
            pool = pool.count_include_pad(flag("count_include_pad", include)?);
        }
        if let Some(divisor) = divisor_override {
            pool = pool.divisor_override(integer("divisor_override", divisor)?);
        }
        if let Some(p) = p {
            pool = pool.p(real("p (norm_type)", p)?);
        }
        if let Some(eps) = eps {
            pool = pool.eps(real("eps", eps)?);
        }
        if let Some(training) = training {
            pool = pool.training(flag("training", training)?);
        }
        if let Some(middle) = median {
            pool = pool.middle(arguments::middle(middle)?);
        }
        if let Some(skip) = skip_nan {
            pool = pool.skip_nan(flag("skip_nan", skip)?);
        }
        if let Some(cells) = min_count {
            pool = pool.min_count(arguments::size("min_count", cells)?);
        }
        if let Some(empty) = empty {
            pool = arguments::with_empty(pool, empty)?;
        }
        Ok(Self { core: Arc::new(Core::Pool(pool)), axes: given.unwrap_or_default(), form })
    }

    /// The result, or the result and its indices.
    #[pyo3(signature = (x, return_indices, out, operands, /))]
    fn forward<'py>(
        &self,
        x: &Bound<'py, PyUntypedArray>,
        return_indices: &Object<'py>,
        out: Option<&Object<'py>>,
        operands: Option<Operands<'py>>,
    ) -> PyResult<Object<'py>> {
        Ok(Call::new(self, x, operands.unwrap_or_default())?
            .forward(flag("return_indices", return_indices)?, out, false)?
            .0)
    }

    /// What `forward` gives, and what its gradient needs.
    #[pyo3(signature = (x, return_indices, out, operands, /))]
    fn forward_saving<'py>(
        &self,
        x: &Bound<'py, PyUntypedArray>,
        return_indices: &Object<'py>,
        out: Option<&Object<'py>>,
        operands: Option<Operands<'py>>,
    ) -> PyResult<(Object<'py>, Option<Saved>)> {
        Call::new(self, x, operands.unwrap_or_default())?.forward(flag("return_indices", return_indices)?, out, true)
    }

    /// The tiles and steps that a call takes, for tuning.
    fn explain(&self, x: &Bound<'_, PyUntypedArray>, return_indices: bool) -> PyResult<String> {
        Ok(Call::new(self, x, Operands::default())?.plan.explain(return_indices))
    }
}

const FORMS: &[(&str, Form)] = &[
    ("named", Form::Named),
    ("general", Form::General),
    ("squeezed", Form::Squeezed),
    ("fractional", Form::Fractional),
    ("fractional_ratio", Form::FractionalRatio),
    ("pyramid", Form::Pyramid),
    ("unpool", Form::Unpool),
];

fn window(form: Form, kernel_size: Option<&Object<'_>>, output_size: Option<&Object<'_>>) -> PyResult<Window> {
    let kernel = kernel_size.map(|size| sizes("kernel_size", size)).transpose()?;
    Ok(match (form, kernel, output_size) {
        (Form::Fractional, Some(kernel), Some(size)) => Window::fractional(kernel, sizes("output_size", size)?),
        (Form::FractionalRatio, Some(kernel), Some(ratio)) => {
            Window::fractional_ratio(kernel, entries(ratio, |ratio| real("output_ratio", ratio))?)
        }
        (Form::Pyramid, _, Some(levels)) => Window::spatial_pyramid(sizes("levels", levels)?),
        (Form::Pyramid, ..) => return Err(PyTypeError::new_err("levels must be integers, not None")),
        (Form::Fractional | Form::FractionalRatio | Form::Unpool, None, _) => {
            return Err(PyTypeError::new_err("give kernel_size"));
        }
        (Form::Unpool, Some(kernel), _) | (_, Some(kernel), None) => Window::sliding(kernel),
        (_, None, Some(size)) => Window::adaptive(arguments::output_size(size)?),
        (_, None, None) => return Err(PyTypeError::new_err("give kernel_size or output_size")),
        (_, Some(_), Some(_)) => return Err(PyTypeError::new_err("give kernel_size or output_size, not both")),
    })
}

/// A shape, and dense strides in cells.
pub type Dense<'a> = (Cow<'a, [usize]>, Cow<'a, [isize]>);

impl Operator {
    pub fn plan(
        &self,
        shape: &[usize],
        strides: impl Iterator<Item = isize> + Clone,
        types: (DType, Option<DType>),
    ) -> PyResult<Arc<RawPlan>> {
        let pooled = self.axes.len();
        if !matches!(self.form, Form::General | Form::Squeezed) && !(pooled + 1..=pooled + 2).contains(&shape.len()) {
            return Err(PyValueError::new_err(format!(
                "input has shape {shape:?}, but {pooled}-D pooling takes {} axes, or {} with a batch axis; \
                 ndpool.pool takes any axes of any array",
                pooled + 1,
                pooled + 2,
            )));
        }
        plans::plan(&self.core, shape, strides, types)
    }

    pub fn part(&self, shape: Vec<usize>, windows: Vec<Range<usize>>) -> Self {
        Self { core: Arc::new(Core::Part(self.core.clone(), shape, windows)), axes: self.axes.clone(), form: self.form }
    }

    pub fn pools(&self, axis: usize, rank: usize) -> bool {
        self.axes.is_empty() || self.axes.iter().any(|given| given.rem_euclid(rank as isize) == axis as isize)
    }

    /// The core's result as Python sees it.
    pub fn result<'a>(&self, layout: &'a Layout) -> Dense<'a> {
        let (shape, strides, rank) = (layout.shape(), layout.strides(), layout.shape().len());
        let bins = match self.form {
            Form::Squeezed => None,
            Form::Pyramid => (0..rank).find(|&axis| self.pools(axis, rank)),
            _ => return (shape.into(), strides.into()),
        };
        let kept = (0..rank).filter(|&axis| !self.pools(axis, rank) || Some(axis) == bins);
        let (shape, strides): (Vec<_>, Vec<_>) = kept.map(|axis| (shape[axis], strides[axis])).unzip();
        (shape.into(), strides.into())
    }
}
