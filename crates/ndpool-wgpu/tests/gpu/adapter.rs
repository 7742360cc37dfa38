//! The GPU to test on, if there is one.

use crate::translation::translate;
use ndpool_wgpu::raw::INSPECTOR;
use ndpool_wgpu::{Gpu, wgpu};
use std::io::Write;
use std::sync::LazyLock;

/// Fails in CI. Elsewhere it writes past the harness, which would hide the words of a test that passes.
pub fn skip(why: &dyn std::fmt::Display) {
    assert!(std::env::var_os("CI").is_none(), "CI must run the GPU tests, but {why}");
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    std::io::stderr().write_all(format!("SKIPPED {test}: {why}\n").as_bytes()).unwrap();
}

pub fn gpu() -> Option<Gpu> {
    static GPU: LazyLock<ndpool_wgpu::Result<Gpu>> = LazyLock::new(Gpu::new);
    INSPECTOR.get_or_init(|| translate);
    GPU.clone().inspect_err(|why| skip(why)).ok()
}

/// A device of the caller's own, which has no optional feature.
pub fn own_gpu(required_limits: wgpu::Limits) -> Option<Gpu> {
    INSPECTOR.get_or_init(|| translate);
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let adapter =
        pollster::block_on(instance.request_adapter(&Default::default())).inspect_err(|why| skip(why)).ok()?;
    let descriptor = wgpu::DeviceDescriptor { required_limits, ..Default::default() };
    let (device, queue) = pollster::block_on(adapter.request_device(&descriptor)).unwrap();
    Some(Gpu::from_device(device, queue))
}

/// Whether this test has a process to itself. If not, it is run in one that has these variables, and must pass there.
pub fn is_alone(test: &str, variables: &[(&str, &str)]) -> bool {
    if std::env::var_os("NDPOOL_TEST_ALONE").is_some() {
        return true;
    }
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    let child = child.args(["--exact", test]).env("NDPOOL_TEST_ALONE", "1").envs(variables.iter().copied());
    let output = child.output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("ok. 1 passed"), "{}: {report}", output.status);
    false
}
