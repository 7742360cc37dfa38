//! Each reason for which `ndpool-nn` computes on the CPU: it is logged once, or with `Fallback::Error` it is an error.

use crate::adapter::{gpu, is_alone, own_gpu};
use crate::networks::{agrees, network, random, stem, train, values};
use ndpool::{Pool, Result, Unpool, Window};
use ndpool_nn::{DType, Device, Fallback, Layer, Mode, Operands, Pooling, Sequential, Tensor, Unpooling};
use ndpool_wgpu::wgpu::{DeviceType, Limits};
use std::cell::RefCell;

thread_local!(static WARNINGS: RefCell<Vec<String>> = RefCell::default());

struct Listener;

impl log::Log for Listener {
    fn enabled(&self, about: &log::Metadata<'_>) -> bool {
        about.target().starts_with("ndpool")
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            WARNINGS.with_borrow_mut(|warnings| warnings.push(record.args().to_string()));
        }
    }

    fn flush(&self) {}
}

fn warnings_of(run: impl FnOnce()) -> Vec<String> {
    // Another test may have set it already.
    log::set_logger(&Listener).ok();
    log::set_max_level(log::LevelFilter::Warn);
    run();
    WARNINGS.take()
}

#[track_caller]
fn logs_once(reason: &str, run: impl FnOnce()) {
    let warnings = warnings_of(run);
    assert!(matches!(&warnings[..], [only] if only.contains(reason)), "{reason}: {warnings:?}");
}

#[track_caller]
fn fails<T: std::fmt::Debug>(reason: &str, result: Result<T>) {
    assert!(result.as_ref().is_err_and(|error| error.to_string().contains(reason)), "{reason}: {result:?}");
}

/// Two steps through `middle`, between two layers that the GPU has.
fn sandwich(middle: Pool, dtype: DType, device: &Device) -> Result<Vec<Tensor>> {
    let layer = |pool: Pool| Pooling::new(pool.axes([1, 2]));
    let last = layer(Pool::sum(Window::global()));
    let mut layers = Sequential::new().then(layer(Pool::max(stem()))).then(layer(middle)).then(last);
    let input = random(&[2, 12, 12], 0, &Device::Cpu)?.to_dtype(dtype)?.to_device(device)?;
    let output = layers.forward(&input, Mode::Training)?;
    Ok(vec![layers.backward(&output)?, output, layers.forward(&input, Mode::Inference)?])
}

#[test]
fn an_operator_or_a_type_that_the_gpu_lacks() {
    let Some(gpu) = gpu() else { return };
    for (reason, middle, dtype) in
        [("lacks median pooling", Pool::median(stem()), DType::F32), ("lacks float64", Pool::max(stem()), DType::F64)]
    {
        let run = |device: &Device| sandwich(middle.clone(), dtype, device);
        logs_once(reason, || agrees(&Device::from_gpu(gpu.clone(), Fallback::Cpu), 1e-6, run));
        fails(reason, run(&Device::from_gpu(gpu.clone(), Fallback::Error)));
    }
}

#[test]
fn what_the_core_lowers_to_folds_needs_no_fallback() {
    let Some(gpu) = gpu() else { return };
    let pyramid = || Window::spatial_pyramid([1, 2, 4]);
    for middle in [
        Pool::max(pyramid()),
        Pool::mean(pyramid()),
        Pool::max(stem()).skip_nan(true).min_count(6).empty(-1.0),
        Pool::mean(stem()).skip_nan(true).min_count(6).empty(-1.0),
        Pool::var(stem()).ddof(1),
        Pool::std(Window::sliding([5]).stride([1])),
    ] {
        agrees(&Device::from_gpu(gpu.clone(), Fallback::Error), 1e-4, |device: &Device| {
            sandwich(middle.clone(), DType::F32, device)
        });
    }
}

#[test]
fn a_mask_needs_no_fallback() {
    let Some(gpu) = gpu() else { return };
    let run = |device: &Device| {
        let mask = Operands::new().mask(Tensor::from_vec(vec![1i64, 0, 1, 1], &[4])?);
        let mut layer = Pooling::with(Pool::mean(Window::global()), mask)?;
        let output = layer.forward(&random(&[4], 0, device)?, Mode::Training)?;
        Ok(vec![layer.backward(&output)?, output])
    };
    agrees(&Device::from_gpu(gpu, Fallback::Error), 1e-6, run);
}

#[test]
fn a_software_adapter() {
    let Some(gpu) = gpu() else { return };
    assert!(matches!(Device::gpu(Fallback::Error), Ok(Device::Gpu(_))));
    if gpu.device().adapter_info().device_type == DeviceType::Cpu {
        logs_once("is software", || (0..2).for_each(|_| assert_eq!(Device::gpu(Fallback::Cpu), Ok(Device::Cpu))));
    } else {
        assert!(matches!(Device::gpu(Fallback::Cpu), Ok(Device::Gpu(_))));
    }
}

#[test]
fn too_large_a_buffer() {
    // The input is 1,152 bytes.
    for (max_buffer_size, middle) in [(1000, Pool::max(stem())), (2000, Pool::max(Window::adaptive([20])))] {
        let Some(gpu) = own_gpu(Limits { max_buffer_size, ..Limits::default() }) else { return };
        let run = |device: &Device| sandwich(middle.clone(), DType::F32, device);
        logs_once("out of memory", || agrees(&Device::from_gpu(gpu.clone(), Fallback::Cpu), 1e-6, run));
        fails("out of memory", run(&Device::from_gpu(gpu, Fallback::Error)));
    }
}

#[test]
fn a_lost_device() {
    let Some(gpu) = own_gpu(Limits::default()) else { return };
    let (device, strict) =
        (Device::from_gpu(gpu.clone(), Fallback::Cpu), Device::from_gpu(gpu.clone(), Fallback::Error));
    let doomed = random(&[4], 0, &strict).unwrap();
    let run = |device: &Device| {
        // Parameters, picks and results that only the GPU has, and a sum with more history than is kept.
        let mut network = network(device)?;
        let mut tensors = train(&mut network, device, 2)?;
        let output = network.forward(&random(&[2, 15, 14, 4], 9, device)?, Mode::Training)?;
        tensors.push((0..150).try_fold(output.clone(), |sum, _| sum.add(&output))?);
        let mut unseeded = Pooling::new(Pool::stochastic(Window::sliding([4])));
        let drawn = unseeded.forward(&random(&[400], 0, device)?, Mode::Training)?;
        let seen = values(&drawn);
        if *device != Device::Cpu {
            assert_eq!(WARNINGS.take(), [""; 0]);
            gpu.device().destroy();
        }
        assert_eq!(values(&drawn), seen);
        tensors.push(network.backward(&output)?);
        Ok([tensors, train(&mut network, device, 1)?].concat())
    };
    logs_once("device is lost", || agrees(&device, 1e-4, run));
    fails("device is lost", doomed.scale(2.0));
    fails("device is lost", doomed.cells::<f32>());
}

#[test]
fn no_adapter() {
    // The build has no OpenGL, so a process that asks for it finds no adapter.
    if !is_alone("fallbacks::no_adapter", &[("WGPU_BACKEND", "gl")]) {
        return;
    }
    logs_once("no GPU adapter", || (0..2).for_each(|_| assert_eq!(Device::gpu(Fallback::Cpu), Ok(Device::Cpu))));
    fails("no GPU adapter", Device::gpu(Fallback::Error));
}

#[test]
fn bad_arguments_are_the_same_errors_and_no_fallback() {
    let Some(gpu) = gpu() else { return };
    let refusals = |device: &Device| {
        let input = random(&[4], 0, device).unwrap();
        let forward =
            |pool, operands| Pooling::with(pool, operands).unwrap().forward(&input, Mode::Training).unwrap_err();
        let mut unpooling = Unpooling::new(Unpool::new(Window::sliding([2])));
        unpooling.set_indices(Tensor::from_vec(vec![0i64, 1, 2, 8], &[4]).unwrap());
        unpooling.to_device(device).unwrap();
        [
            forward(Pool::max(Window::sliding([5])), Operands::new()),
            forward(Pool::max(Window::sliding([2])), Operands::new().seed(1)),
            forward(Pool::weighted(Window::sliding([2])), Operands::new()),
            unpooling.forward(&input, Mode::Inference).unwrap_err(),
        ]
    };
    let warnings = warnings_of(|| {
        for device in [Fallback::Cpu, Fallback::Error].map(|fallback| Device::from_gpu(gpu.clone(), fallback)) {
            assert_eq!(refusals(&device), refusals(&Device::Cpu));
            let (here, there) = (random(&[4], 0, &Device::Cpu).unwrap(), random(&[4], 0, &device).unwrap());
            fails("on different devices", here.add(&there));
            let mut weighted =
                Pooling::with(Pool::weighted(Window::sliding([4])), Operands::new().weights(here)).unwrap();
            fails("on different devices", weighted.forward(&there, Mode::Inference));
        }
        // Only the CPU finds this mistake, after the GPU has declined the operator.
        let input = random(&[4], 0, &Device::from_gpu(gpu.clone(), Fallback::Cpu)).unwrap();
        let mut pyramid =
            Pooling::with(Pool::max(Window::spatial_pyramid([1])).axes([0]), Operands::new().seed(1)).unwrap();
        fails("seed is an option", pyramid.forward(&input, Mode::Inference));
    });
    assert_eq!(warnings, [""; 0]);
}
