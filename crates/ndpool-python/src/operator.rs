//! The class behind every Python function: an operator with its arguments read.

use crate::arguments::{self, Object, choice, entries, flag, integer, real, sizes, with_number};
use crate::call::{Call, Operands, Saved};
use crate::raise;
use ndpool::raw::{self, DType, RawPlan};
use ndpool::{Layout, Pool, Unpool, Window};
use numpy::PyUntypedArray;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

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
    core: raw::Operator,
    pub axes: Vec<isize>,
    pub form: Form,
}

/// Gives a pool one option, whose name is for errors.
type Setter = fn(Pool, &str, &Object<'_>) -> PyResult<Pool>;

/// The options of reductions, by their names in Python.
const OPTIONS: &[(&str, Setter)] = &[
    ("count_include_pad", |pool, name, value| Ok(pool.count_include_pad(flag(name, value)?))),
    ("divisor_override", |pool, name, value| Ok(pool.divisor_override(integer(name, value)?))),
    ("p", |pool, _, value| Ok(pool.p(real("p (norm_type)", value)?))),
    ("eps", |pool, name, value| Ok(pool.eps(real(name, value)?))),
    ("training", |pool, name, value| Ok(pool.training(flag(name, value)?))),
    ("median", |pool, _, value| Ok(pool.middle(arguments::middle(value)?))),
    ("ddof", |pool, name, value| Ok(pool.ddof(arguments::size(name, value)?))),
    ("q", |pool, name, value| Ok(pool.q(real(name, value)?))),
    ("method", |pool, _, value| Ok(pool.method(arguments::method(value)?))),
    ("skip_nan", |pool, name, value| Ok(pool.skip_nan(flag(name, value)?))),
    ("min_count", |pool, name, value| Ok(pool.min_count(arguments::size(name, value)?))),
    ("weighs_cells", |pool, name, value| Ok(pool.weighs_cells(flag(name, value)?))),
    ("as_scipy", |pool, name, value| Ok(pool.as_scipy(flag(name, value)?))),
    ("empty", |pool, name, value| with_number!(pool.empty(name, value))),
];

impl Operator {
    /// Reads the fields of `ndpool._call.Spec`. One that is missing has its default.
    pub fn read(fields: &Bound<'_, PyDict>) -> PyResult<Self> {
        let given = |name: &str| PyResult::Ok(fields.get_item(name)?.filter(|value| !value.is_none()));
        let (form, output_size) = (choice("form", &fields.as_any().get_item("form")?, FORMS)?, given("output_size")?);
        let kernel = given("kernel_size")?.map(|size| sizes("kernel_size", &size)).transpose()?;
        let mut window = match given("footprint")? {
            Some(_) if output_size.is_some() => {
                return Err(PyTypeError::new_err("give footprint or output_size, not both"));
            }
            Some(footprint) => arguments::footprint(&footprint, kernel)?,
            None if given("has_offsets")?.map_or(Ok(false), |value| value.is_truthy())? => {
                Window::offsets(arguments::size("the number of windows", &fields.as_any().get_item("output_size")?)?)
            }
            None => window(form, kernel, output_size.as_ref())?,
        };
        if let Some(stride) = given("stride")? {
            window = window.stride(sizes("stride", &stride)?);
        }
        if let Some(padding) = fields.get_item("padding")? {
            window = window.padding(arguments::padding(&padding)?);
        }
        if let Some(modes) = given("padding_mode")? {
            window = window.padding_mode(entries(&modes, arguments::padding_mode)?);
        }
        if let Some(value) = fields.get_item("padding_value")? {
            window = with_number!(window.padding_value("padding_value", &value))?;
        }
        if let Some(dilation) = fields.get_item("dilation")? {
            window = window.dilation(sizes("dilation", &dilation)?);
        }
        if let Some(ceil_mode) = fields.get_item("ceil_mode")? {
            window = window.ceil_mode(flag("ceil_mode", &ceil_mode)?);
        }
        if let Some(bins) = fields.get_item("bins")? {
            window = window.bins(arguments::bins(&bins)?);
        }
        let axes = given("axes")?.map(|axes| entries(&axes, |axis| Ok(integer("axes", axis)? as isize))).transpose()?;

        if form == Form::Unpool {
            let axes = axes.unwrap_or_default();
            let mut unpool = Unpool::new(window).axes(axes.clone());
            if let Some(size) = output_size {
                let size = sizes("output_size", &size)?;
                // PyTorch drops a batch and a channel entry unseen, even where the input has no batch axis.
                let dropped = if size.len() == axes.len() + 2 && axes.last() == Some(&-1) { 2 } else { 0 };
                unpool = unpool.output_size(size.into_iter().skip(dropped));
            }
            return Ok(Self { core: unpool.operator().clone(), axes, form });
        }

        let mut pool = Pool::new(arguments::reduction(&fields.as_any().get_item("op")?)?, window);
        if let Some(axes) = &axes {
            pool = pool.axes(axes.iter().copied());
        }
        for (name, set) in OPTIONS {
            if let Some(value) = given(name)? {
                pool = set(pool, name, &value)?;
            }
        }
        Ok(Self { core: pool.operator().clone(), axes: axes.unwrap_or_default(), form })
    }
}

#[pymethods]
impl Operator {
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

fn window(form: Form, kernel: Option<Vec<usize>>, output_size: Option<&Object<'_>>) -> PyResult<Window> {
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
        (_, None, None) => return Err(PyTypeError::new_err("give kernel_size or output_size, or else offsets")),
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
        self.core.plan(shape, strides, types).map_err(raise)
    }

    pub fn part(&self, shape: Vec<usize>, windows: Vec<Range<usize>>) -> Self {
        Self { core: self.core.part(shape, windows), axes: self.axes.clone(), form: self.form }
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
