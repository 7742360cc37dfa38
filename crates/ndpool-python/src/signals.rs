//! Lets Ctrl-C stop a long call.

use crate::raise;
use pyo3::prelude::*;

/// Pools without the GIL, but takes it now and then to run signal handlers. If one raises, so does this.
pub fn detach(py: Python<'_>, pool: impl FnOnce() -> ndpool::Result<()> + Send) -> PyResult<()> {
    // Only the main thread runs handlers, so any other asks just once.
    let mut may_be_main = true;
    let should_stop = move || {
        let raised = may_be_main.then(|| {
            Python::try_attach(|py| {
                // Any Python code may run a handler too, so the errors of both count.
                let checked = py.check_signals().and_then(|()| is_main_thread(py));
                checked.map(|is_main| may_be_main = is_main).map_err(|error| error.restore(py)).is_err()
            })
        });
        raised.flatten() == Some(true)
    };
    py.detach(|| ndpool::raw::interruptible(should_stop, pool)).ok_or_else(|| PyErr::fetch(py))?.map_err(raise)
}

fn is_main_thread(py: Python<'_>) -> PyResult<bool> {
    let threading = py.import("threading")?;
    threading.call_method0("main_thread")?.getattr("ident")?.eq(threading.call_method0("get_ident")?)
}
