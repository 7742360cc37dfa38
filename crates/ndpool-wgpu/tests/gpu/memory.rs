//! How much memory the device holds, and what happens when there is none. A software driver's is the process's own.

#![cfg(target_os = "linux")]

use crate::adapter::{gpu, is_alone};
use crate::networks::{agrees, random, stem};
use ndpool::Pool;
use ndpool_nn::{DType, Device, Fallback, Layer, Mode, Pooling, Tensor};
use ndpool_wgpu::Gpu;
use ndpool_wgpu::wgpu::DeviceType;

const MIB: usize = 1 << 20;

fn software(test: &str) -> Option<Gpu> {
    // glibc reserves and trims a heap for each of the driver's threads, at any moment, which would move the figures.
    let one_heap = [("MALLOC_ARENA_MAX", "1")];
    gpu().filter(|gpu| gpu.device().adapter_info().device_type == DeviceType::Cpu && is_alone(test, &one_heap))
}

/// A figure of this process's memory, in bytes.
fn status(name: &str) -> usize {
    let text = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    1024 * line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap()
}

#[test]
fn an_upload_stages_little() {
    let Some(gpu) = software("memory::an_upload_stages_little") else { return };
    let (cells, before) = (vec![7u8; 512 * MIB], status("VmRSS"));
    let buffer = gpu.upload(&cells).unwrap();
    let staged = status("VmHWM") - before - cells.len();
    assert!(staged < 128 * MIB, "{staged}");
    assert_eq!(gpu.download::<u8>(&buffer, 3).unwrap(), [7; 3]);
}

#[test]
fn dropped_results_hold_little() {
    let Some(gpu) = software("memory::dropped_results_hold_little") else { return };
    let cells = Tensor::full(1.0, &[4 * MIB], DType::F32, &Device::from_gpu(gpu, Fallback::Error)).unwrap();
    assert_eq!(cells.scale(3.0).unwrap().cells::<f32>().unwrap()[0], 3.0);
    let before = status("VmHWM");
    (0..40).for_each(|_| drop(cells.scale(2.0).unwrap()));
    assert_eq!(cells.scale(2.0).unwrap().cells::<f32>().unwrap()[0], 2.0);
    let held = status("VmHWM") - before;
    assert!(held < 64 * MIB, "{held}");
}

fn limit_address_space(bytes: libc::rlim_t) {
    let limit = libc::rlimit { rlim_cur: bytes, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: it only reads the limit.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
}

#[test]
fn running_out_of_memory_is_an_error_and_the_next_device_works() {
    let Some(_) = software("memory::running_out_of_memory_is_an_error_and_the_next_device_works") else { return };
    let (cells, mut errors) = (Tensor::full(1.0, &[64 * MIB], DType::F32, &Device::Cpu).unwrap(), Vec::new());
    // Too little for the buffer, and then too little to stage its cells, which `wgpu` takes for a loss.
    for room in [100 * MIB, 260 * MIB] {
        let device = Device::gpu(Fallback::Error).unwrap();
        limit_address_space((status("VmSize") + room) as libc::rlim_t);
        let uploaded = cells.to_device(&device).map(drop);
        limit_address_space(libc::RLIM_INFINITY);
        errors.push(uploaded.unwrap_err().to_string());
        agrees(&Device::gpu(Fallback::Error).unwrap(), 1e-6, |device| {
            let mut layers = [Pool::max(stem()), Pool::mean(stem())].map(Pooling::new);
            layers.iter_mut().map(|layer| layer.forward(&random(&[9, 9], 0, device)?, Mode::Inference)).collect()
        });
    }
    assert!(errors[0].contains("out of memory") && errors[1].contains("is lost"), "{errors:?}");
}
