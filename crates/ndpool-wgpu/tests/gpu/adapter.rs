//! The GPU to test on, if there is one.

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
    GPU.clone().inspect_err(|why| skip(why)).ok()
}

/// A device of the caller's own, which has no optional feature.
pub fn own_gpu(required_limits: wgpu::Limits) -> Option<Gpu> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let adapter =
        pollster::block_on(instance.request_adapter(&Default::default())).inspect_err(|why| skip(why)).ok()?;
    let descriptor = wgpu::DeviceDescriptor { required_limits, ..Default::default() };
    let (device, queue) = pollster::block_on(adapter.request_device(&descriptor)).unwrap();
    Some(Gpu::from_device(device, queue))
}
