//! The extension module `ndpool._native`. It translates arguments and arrays, and calls the core.

mod arguments;
mod array;
mod call;
mod known;
mod operator;
mod parts;
mod pointers;
mod pyramid;
mod regions;
mod rolling;
mod signals;
mod states;
mod torch_threads;

use pyo3::exceptions::{PyMemoryError, PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;

/// The exception for a refusal of the core's.
fn raise(error: ndpool::Error) -> PyErr {
    match error {
        ndpool::Error::Mismatch(message) => PyTypeError::new_err(message),
        ndpool::Error::Overflow(message) => PyOverflowError::new_err(message),
        ndpool::Error::OutOfMemory(_) => PyMemoryError::new_err(error.to_string()),
        _ => PyValueError::new_err(error.to_string()),
    }
}

#[pymodule]
mod _native {
    use super::{arguments, raise};
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{call::Saved, known::operator, operator::Operator, pointers::Plan, torch_threads::use_torch_threads};

    #[pymodule_export]
    use super::{
        arguments::check_flags,
        parts::{Whole, override_threads, part_operator},
        pyramid::{one_pass_pyramid, pyramid_kernels},
        regions::Regions,
        rolling::rolling_offsets,
        states::States,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Set how many threads a call may use, the caller's included. Results do not depend on it.
    #[pyfunction]
    fn set_num_threads(n: &Bound<'_, PyAny>) -> PyResult<()> {
        ndpool::set_num_threads(arguments::size("the number of threads", n)?).map_err(raise)
    }

    /// How many threads a call may use: as set, or else `NDPOOL_NUM_THREADS`, or else `OMP_NUM_THREADS`, or else one
    /// for each available core.
    #[pyfunction]
    fn get_num_threads() -> PyResult<usize> {
        ndpool::num_threads().map_err(raise)
    }

    /// The names of all the scheduler's choices.
    #[pyfunction]
    fn choices() -> Vec<&'static str> {
        ndpool::raw::Choice::all().into_iter().map(ndpool::raw::Choice::name).collect()
    }

    /// Makes this thread's later plans take the `forced` choices wherever they can, and the `disabled` ones only where
    /// they must. Returns the schedules of the plans that it had kept. It is for A/B runs.
    #[pyfunction]
    fn override_choices(forced: &Bound<'_, PyAny>, disabled: &Bound<'_, PyAny>) -> PyResult<String> {
        let (forced, disabled, earlier) =
            (arguments::choices(forced)?, arguments::choices(disabled)?, ndpool::raw::explain_kept_plans());
        ndpool::raw::override_tuning(Some(ndpool::raw::Tuning { forced, disabled, ..Default::default() }));
        Ok(earlier)
    }

    /// The instruction set in use: "avx512", "avx2", "neon" or "baseline". `NDPOOL_SIMD` can choose a narrower one.
    #[pyfunction]
    fn simd_level() -> PyResult<String> {
        ndpool::simd_level().map(|level| level.to_string()).map_err(raise)
    }
}
