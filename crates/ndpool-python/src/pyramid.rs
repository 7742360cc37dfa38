//! Multiscale pyramids of NumPy arrays.

use crate::arguments::{self, Object, entries, integer, is_sequence, sizes};
use crate::array::Array;
use crate::call::{Call, NumPy, Operands};
use crate::operator::Operator;
use crate::{raise, signals};
use ndpool::{Pool, Pyramid, Window};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use std::ptr::with_exposed_provenance_mut as pointer;

/// The pooled axes, and for each level the cells of the source that one result covers along them.
#[pyfunction]
pub fn pyramid_kernels(
    shape: Vec<usize>,
    op: &Object<'_>,
    factor: &Object<'_>,
    levels: Option<&Object<'_>>,
    axes: Option<&Object<'_>>,
) -> PyResult<(Vec<usize>, Vec<Vec<usize>>)> {
    let mut levels = levels.map(|levels| arguments::size("levels", levels)).transpose()?;
    let nested = entries(factor, |entry| Ok(is_sequence(entry)))?;
    let factors = match (nested.contains(&true), nested.contains(&false)) {
        (false, _) => vec![sizes("factor", factor)?],
        (true, false) if *levels.get_or_insert(nested.len()) == nested.len() => {
            entries(factor, |entry| sizes("factor", entry))?
        }
        (true, false) => {
            let (levels, given) = (levels.unwrap_or(0), nested.len());
            return Err(PyValueError::new_err(format!("levels is {levels}, but factor has sequences for {given}")));
        }
        (true, true) => {
            let message = format!("factor must be one size, or a sequence for each level, not {factor:?}");
            return Err(PyTypeError::new_err(message));
        }
    };
    let mut first = Pool::new(arguments::reduction(op)?, Window::sliding(factors[0].clone()));
    if let Some(axes) = axes {
        first = first.axes(entries(axes, |axis| Ok(integer("axes", axis)? as isize))?);
    }
    let pyramid = factors.into_iter().skip(1).fold(Pyramid::new(first), Pyramid::then);
    levels.into_iter().fold(pyramid, Pyramid::levels).kernels(&shape).map_err(raise)
}

/// The levels of an operator's reduction and axes, or `None` if one pass over `x` cannot give them.
#[pyfunction]
pub fn one_pass_pyramid<'py>(
    operator: &Operator,
    x: &NumPy<'py>,
    kernels: Vec<Vec<usize>>,
    operands: Operands<'py>,
) -> PyResult<Option<Vec<NumPy<'py>>>> {
    let call = Call::new(operator, x, operands)?;
    let args = call.args();
    let Some(pyramid) = call.plan.pyramid(&kernels, &args).map_err(raise)? else {
        return Ok(None);
    };
    let levels = (pyramid.layouts().iter())
        .map(|layout| Array::empty(call.result_type.clone(), layout.shape(), layout.strides()))
        .collect::<PyResult<Vec<_>>>()?;
    // As numbers, since pointers cannot be sent past the GIL.
    let starts: Vec<usize> = levels.iter().map(|level| level.start().expose_provenance()).collect();
    let run = || {
        let starts: Vec<*mut u8> = starts.iter().map(|&start| pointer(start)).collect();
        // SAFETY: the pyramid was made for these operands, the levels are new, and all are held here.
        unsafe { pyramid.run(&args, &starts) }
    };
    signals::detach(x.py(), run)?;
    Ok(Some(levels.into_iter().map(|level| level.object).collect()))
}
