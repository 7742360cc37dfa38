//! `ndpool-nn` on a GPU that may not fall back, against the CPU.

use crate::adapter::gpu;
use crate::cases;
use fastrand::Rng;
use ndpool::{Pool, Result, Unpool, Window};
use ndpool_nn::{DType, Device, Fallback, Flatten, Graph, Layer, Mode, Operands, Pooling, Sequential, Tensor};
use ndpool_wgpu::wgpu::Features;

pub fn random(shape: &[usize], seed: u64, device: &Device) -> Result<Tensor> {
    let rng = &mut Rng::with_seed(seed);
    Tensor::from_vec((0..shape.iter().product()).map(|_| cases::plain(rng) as f32).collect(), shape)?.to_device(device)
}

pub fn values(tensor: &Tensor) -> Vec<f64> {
    tensor.to_device(&Device::Cpu).unwrap().to_dtype(DType::F64).unwrap().cells().unwrap().into_owned()
}

/// Checks that `run` gives on `device` what it gives on the CPU, and leaves it there.
#[track_caller]
pub fn agrees(device: &Device, tolerance: f64, run: impl Fn(&Device) -> Result<Vec<Tensor>>) {
    let (got, want) = (run(device).unwrap(), run(&Device::Cpu).unwrap());
    assert_eq!(got.len(), want.len());
    for (index, (got, want)) in got.iter().zip(want).enumerate() {
        assert_eq!((got.shape(), got.dtype(), &got.device()), (want.shape(), want.dtype(), device), "tensor {index}");
        for (cell, (got, want)) in values(got).into_iter().zip(values(&want)).enumerate() {
            assert!(
                (got - want).abs() <= tolerance * (1.0 + want.abs()),
                "tensor {index}, cell {cell}: {got}, not {want}"
            );
        }
    }
}

fn strict() -> Option<Device> {
    gpu().map(|gpu| Device::from_gpu(gpu, Fallback::Error))
}

pub fn stem() -> Window {
    Window::sliding([3, 3]).stride([2, 2]).padding([1, 1])
}

/// Layers with picks, draws, samples, weights and a `p`, for NHWC.
pub fn network(device: &Device) -> Result<Sequential> {
    let layer = |pool: Pool, operands| Pooling::with(pool.axes([1, 2]), operands);
    let (weights, p) = (random(&[4, 2, 2], 1, &Device::Cpu)?, Tensor::from_vec(vec![2.5f32], &[])?);
    let mut network = Sequential::new()
        .then(layer(Pool::max(Window::fractional([2], [11, 9])), Operands::new().seed(1))?)
        .then(layer(Pool::stochastic(stem()), Operands::new().seed(2))?)
        .then(layer(Pool::weighted(Window::sliding([2, 2]).stride([1])), Operands::new().weights(weights))?)
        .then(layer(Pool::gem(Window::adaptive([2])), Operands::new().p(p))?)
        .then(Flatten::new(1, -1));
    network.to_device(device)?;
    Ok(network)
}

/// A few steps of descent. It returns the last output and gradients, and the parameters.
pub fn train(network: &mut Sequential, device: &Device, steps: u64) -> Result<Vec<Tensor>> {
    let mut last = Vec::new();
    for step in 0..steps {
        network.zero_grad()?;
        let output = network.forward(&random(&[2, 15, 14, 4], step, device)?, Mode::Training)?;
        last = vec![network.backward(&output)?, output];
        let gradients: Vec<Tensor> = network.gradients().into_iter().cloned().collect();
        for (parameter, gradient) in network.parameters_mut().into_iter().zip(&gradients) {
            *parameter = parameter.sub(&gradient.scale(1e-4 / (1 + step) as f64)?)?;
        }
        last.extend(gradients);
    }
    Ok(last.into_iter().chain(network.parameters().into_iter().cloned()).collect())
}

#[test]
fn a_sequence_trains() {
    let Some(device) = strict() else { return };
    agrees(&device, 1e-4, |device| train(&mut network(device)?, device, 3));
}

/// YOLO's SPPF, then pooling with indices and unpooling, and then every join.
fn branching(device: &Device, dtype: DType, shape: &[usize], axes: [isize; 2], channels: isize) -> Result<Vec<Tensor>> {
    let mut graph = Graph::new(Mode::Training);
    let x = graph.variable(random(shape, 0, device)?.to_dtype(dtype)?);
    let (spread, mut levels) = (Pool::max(Window::sliding([5]).stride([1]).padding([2])).axes(axes), vec![x]);
    for level in 0..3 {
        levels.push(graph.pool(levels[level], &spread)?);
    }
    let joined = graph.concatenate(&levels, channels)?;
    let (peaks, indices) =
        graph.pool_with_indices(joined, &Pool::max(Window::sliding([2])).axes(axes), Operands::new())?;
    let sparse = graph.unpool(peaks, &Unpool::new(Window::sliding([2])).axes(axes), &indices)?;
    let half = graph.scale(joined, 0.5)?;
    let (difference, total) = (graph.sub(sparse, half)?, graph.add(sparse, joined)?);
    let product = graph.mul(difference, total)?;
    let (mean, sum) = (graph.mean(product)?, graph.sum(x)?);
    let loss = graph.mul(mean, sum)?;
    graph.backward(loss)?;
    Ok(vec![graph.value(product)?.clone(), indices, graph.value(loss)?.to_dtype(DType::F32)?, graph.gradient(x)?])
}

#[test]
fn a_branching_graph_stays_on_the_gpu() {
    let Some(gpu) = gpu() else { return };
    let half = gpu.device().features().contains(Features::SHADER_F16);
    let device = Device::from_gpu(gpu, Fallback::Error);
    agrees(&device, 1e-5, |device| branching(device, DType::F32, &[2, 3, 6, 10], [2, 3], 1));
    let (dtype, tolerance) = if half { (DType::F16, 4e-3) } else { (DType::F32, 1e-5) };
    agrees(&device, tolerance, |device| branching(device, dtype, &[1, 6, 8, 4], [1, 2], -1));
}

#[test]
fn tensors_of_every_type_and_empty_ones_move_both_ways() {
    let Some(device) = gpu().map(|_| Device::gpu(Fallback::Error).unwrap()) else { return };
    assert!(matches!(device, Device::Gpu(_)) && Device::gpu(Fallback::Error) == Ok(device.clone()));
    for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64, DType::I64] {
        agrees(&device, 0.0, |device| Ok(vec![random(&[3, 5], 0, &Device::Cpu)?.to_dtype(dtype)?.to_device(device)?]));
    }
    agrees(&device, 0.0, |device| {
        let mut graph = Graph::new(Mode::Training);
        let (none, some) = (graph.variable(random(&[0, 4], 0, device)?), graph.variable(random(&[1, 4], 0, device)?));
        let both = graph.concatenate(&[none, some], 0)?;
        let (pooled, loss) = (graph.pool(none, &Pool::max(Window::global()).axes([1]))?, graph.sum(both)?);
        graph.backward(loss)?;
        Ok(vec![graph.value(pooled)?.scale(2.0)?, graph.gradient(none)?, graph.gradient(some)?])
    });
    let full = Tensor::full(1.5, &[1], DType::F32, &device).unwrap();
    assert_eq!((full.item(), &*full.cells::<f32>().unwrap()), (Ok(1.5), &[1.5][..]));
}
