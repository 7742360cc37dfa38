//! Reads Python arguments, with errors that name them.

use crate::array::{Descr, element_type};
use ndpool::raw::Choice;
use ndpool::{Bins, Middle, Padding, PaddingMode, QuantileMethod, Reduction, Window};
use numpy::prelude::*;
use numpy::{PyReadonlyArrayDyn, PyUntypedArray};
use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pyclass::CompareOp;
use pyo3::types::{PyBool, PyBytes, PyDict, PyInt, PyString, PyTuple};

pub type Object<'py> = Bound<'py, PyAny>;

fn wrong_type(name: &str, expected: &str, value: &Object<'_>) -> PyErr {
    PyTypeError::new_err(format!("{name} must be {expected}, not {value:?}"))
}

/// A Python or NumPy integer. A bool is refused: it is more likely an argument in the wrong place than a size.
pub fn integer(name: &str, value: &Object<'_>) -> PyResult<i64> {
    match value.extract::<i64>() {
        Ok(integer) if !value.is_instance_of::<PyBool>() => Ok(integer),
        Err(error) if error.is_instance_of::<PyOverflowError>(value.py()) => {
            Err(PyValueError::new_err(format!("{name} is {value}, which does not fit in 64 bits")))
        }
        _ => Err(wrong_type(name, "an integer", value)),
    }
}

pub fn size(name: &str, value: &Object<'_>) -> PyResult<usize> {
    let size = integer(name, value)?;
    size.try_into().map_err(|_| PyValueError::new_err(format!("{name} is {size}, but cannot be negative")))
}

pub fn real(name: &str, value: &Object<'_>) -> PyResult<f64> {
    value
        .extract()
        .ok()
        .filter(|_| !value.is_instance_of::<PyBool>())
        .ok_or_else(|| wrong_type(name, "a number", value))
}

pub fn seed(value: &Object<'_>) -> PyResult<u64> {
    value.extract().or_else(|_| size("seed", value).map(|seed| seed as u64))
}

/// A bool, or the 0 or 1 that configuration files often have in its place.
pub fn flag(name: &str, value: &Object<'_>) -> PyResult<bool> {
    value.extract().or_else(|_| match value.extract::<i64>() {
        Ok(number @ (0 | 1)) => Ok(number == 1),
        _ => Err(wrong_type(name, "True or False", value)),
    })
}

pub fn is_sequence(value: &Object<'_>) -> bool {
    let scalar = value.is_instance_of::<PyInt>() || value.is_none();
    let lookalike =
        || value.is_instance_of::<PyString>() || value.is_instance_of::<PyBytes>() || value.is_instance_of::<PyDict>();
    // A set has a length but no order, and a 0-d array has items but no length.
    !scalar && !lookalike() && value.len().is_ok() && value.hasattr("__getitem__").unwrap_or(false)
}

/// The entries of a sequence, or a lone value as the only one.
pub fn entries<'py, T>(value: &Object<'py>, read: impl Fn(&Object<'py>) -> PyResult<T>) -> PyResult<Vec<T>> {
    if let Ok(tuple) = value.cast::<PyTuple>() {
        tuple.iter().map(|entry| read(&entry)).collect()
    } else if is_sequence(value) {
        value.try_iter()?.map(|entry| read(&entry?)).collect()
    } else {
        Ok(vec![read(value)?])
    }
}

pub fn sizes(name: &str, value: &Object<'_>) -> PyResult<Vec<usize>> {
    entries(value, |entry| size(name, entry))
}

pub fn output_size(value: &Object<'_>) -> PyResult<Vec<Option<usize>>> {
    entries(value, |entry| if entry.is_none() { Ok(None) } else { size("output_size", entry).map(Some) })
}

pub fn choice<T: Clone>(name: &str, value: &Object<'_>, choices: &[(&str, T)]) -> PyResult<T> {
    let text = value.cast::<PyString>().map_err(|_| wrong_type(name, "a string", value))?.to_str()?;
    choices.iter().find(|(word, _)| *word == text).map(|(_, choice)| choice.clone()).ok_or_else(|| {
        let words: Vec<&str> = choices.iter().map(|(word, _)| *word).collect();
        PyValueError::new_err(format!("{name} is {text:?}, but must be one of {words:?}"))
    })
}

pub fn reduction(value: &Object<'_>) -> PyResult<Reduction> {
    choice("op", value, &Reduction::ALL.iter().map(|&reduction| (reduction.name(), reduction)).collect::<Vec<_>>())
}

/// Choices of the scheduler's, by the names that `explain` gives them.
pub fn choices(value: &Object<'_>) -> PyResult<Vec<Choice>> {
    let named: Vec<(&str, Choice)> = Choice::all().into_iter().map(|choice| (choice.name(), choice)).collect();
    entries(value, |entry| choice("a choice", entry, &named))
}

pub fn middle(value: &Object<'_>) -> PyResult<Middle> {
    choice("median", value, &[("lower", Middle::Lower), ("upper", Middle::Upper), ("midpoint", Middle::Midpoint)])
}

pub fn method(value: &Object<'_>) -> PyResult<QuantileMethod> {
    use QuantileMethod::*;
    choice(
        "method",
        value,
        &[("linear", Linear), ("lower", Lower), ("higher", Higher), ("midpoint", Midpoint), ("nearest", Nearest)],
    )
}

/// Calls the method that sets a cell's value, which stays exact if it is an integer.
macro_rules! with_number {
    ($owner:ident.$method:ident($name:expr, $value:expr)) => {
        PyResult::Ok(match ($value.extract::<i64>(), $value.extract::<u64>(), $value.extract::<bool>()) {
            (Ok(signed), ..) => $owner.$method(signed),
            (_, Ok(unsigned), _) => $owner.$method(unsigned),
            (.., Ok(flag)) => $owner.$method(flag),
            _ => $owner.$method($crate::arguments::real($name, $value)?),
        })
    };
}

pub(crate) use with_number;

/// Other libraries' words for the padding modes: whose each is, and ours.
const FOREIGN_MODES: &[(&str, &str, &str)] = &[
    ("nearest", "SciPy", "edge"),
    ("mirror", "SciPy", "reflect"),
    ("grid-mirror", "SciPy", "symmetric"),
    ("grid-constant", "SciPy", "constant"),
    ("grid-wrap", "SciPy", "wrap"),
    ("zeros", "PyTorch", "constant"),
    ("replicate", "PyTorch", "edge"),
    ("circular", "PyTorch", "wrap"),
];

pub fn padding_mode(value: &Object<'_>) -> PyResult<Option<PaddingMode>> {
    use PaddingMode::*;
    if value.is_none() {
        return Ok(None);
    }
    if let Some((word, library, ours)) =
        FOREIGN_MODES.iter().find(|(word, ..)| value.extract::<&str>().is_ok_and(|text| text == *word))
    {
        return Err(PyValueError::new_err(format!(
            "padding_mode is {word:?}, which is {library}'s word: here, as in numpy.pad, that is {ours:?}"
        )));
    }
    let modes =
        [("constant", Constant), ("edge", Edge), ("reflect", Reflect), ("symmetric", Symmetric), ("wrap", Wrap)];
    choice("padding_mode", value, &modes).map(Some)
}

/// The windows of a footprint. `kernel` is the `kernel_size` that was given too, if one was.
pub fn footprint(value: &Object<'_>, kernel: Option<Vec<usize>>) -> PyResult<Window> {
    let numpy = value.py().import("numpy")?;
    // The masked entries of a masked array belong to no window.
    let value = if value.hasattr("filled")? { &value.call_method1("filled", (0,))? } else { value };
    let array = numpy.call_method1("asarray", (value,))?.cast_into::<PyUntypedArray>()?;
    let shape = array.shape();
    check_flags("footprint", &array)?;
    if let Some(kernel) =
        kernel.filter(|kernel| kernel != shape && !(kernel.len() == 1 && shape.iter().all(|len| *len == kernel[0])))
    {
        return Err(PyValueError::new_err(format!("kernel_size is {kernel:?}, but footprint has shape {shape:?}")));
    }
    let kept: PyReadonlyArrayDyn<'_, bool> =
        numpy.call_method1("asarray", (numpy.call_method1("not_equal", (&array, 0))?,))?.extract()?;
    Ok(Window::footprint(&kept.as_array()))
}

/// Refuses a type that a mask or a footprint cannot have.
pub fn check_flag_type(name: &str, dtype: &Descr<'_>) -> PyResult<()> {
    let refusal =
        |_| PyTypeError::new_err(format!("{name} has dtype {dtype}, but must hold bools, integers or floats"));
    element_type(name, dtype).map(drop).map_err(refusal)
}

/// Refuses a mask or a footprint unless it holds bools, integers, or floats that are all 0 or 1. Other floats are more
/// likely weights.
#[pyfunction]
pub fn check_flags(name: &str, array: &Bound<'_, PyUntypedArray>) -> PyResult<()> {
    check_flag_type(name, &array.dtype())?;
    if b"biu".contains(&array.dtype().kind()) {
        return Ok(());
    }
    let is_other = array.rich_compare(0, CompareOp::Ne)?.bitand(array.rich_compare(1, CompareOp::Ne)?)?;
    if !is_other.call_method0("any")?.is_truthy()? {
        return Ok(());
    }
    let other = array.call_method1("item", (is_other.call_method0("argmax")?,))?;
    Err(PyValueError::new_err(format!("{name} holds {other}, but its floats must all be 0 or 1")))
}

pub fn bins(value: &Object<'_>) -> PyResult<Bins> {
    choice(
        "bins",
        value,
        &[("cover", Bins::Cover), ("partition", Bins::Partition), ("block", Bins::Block), ("area", Bins::Area)],
    )
}

pub fn padding(value: &Object<'_>) -> PyResult<Padding> {
    if value.is_instance_of::<PyString>() {
        let rules = [("valid", Padding::Valid), ("same", Padding::Same), ("same_lower", Padding::SameLower)];
        return choice("padding", value, &rules);
    }
    let pair = |entry: &Object<'_>| {
        if !is_sequence(entry) {
            return size("padding", entry).map(|each| (each, each));
        }
        match sizes("padding", entry)?[..] {
            [before, after] => Ok((before, after)),
            _ => Err(PyValueError::new_err(format!("padding has {entry:?} where a (before, after) pair belongs"))),
        }
    };
    entries(value, pair).map(Padding::Explicit)
}
