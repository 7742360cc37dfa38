//! Unpooling, with indices that point anywhere and often collide.

use crate::adapter::{gpu, own_gpu};
use crate::cases;
use crate::compare::{Float, expect, upload};
use fastrand::Rng;
use ndpool::{Layout, Scratch, Unpool, Window, f16};
use ndpool_wgpu::wgpu::Features;
use ndpool_wgpu::{Args, BackwardArgs, Gpu};

pub fn check<T: Float>(gpu: &Gpu, layout: &Layout, axes: &[usize], size: &[usize], rng: &mut Rng) {
    let unpool = Unpool::new(Window::global()).axes(axes.iter().map(|&axis| axis as isize)).output_size(size.to_vec());
    let (plan, cpu) = (gpu.plan_unpool::<T>(&unpool, layout).unwrap(), unpool.plan::<f64>(layout).unwrap());
    let (input, upstream) = (cases::cells(rng, cases::storage(layout)), cases::cells(rng, cpu.output_layout().len()));
    let indices: Vec<i64> = (0..layout.len()).map(|_| rng.usize(..size.iter().product::<usize>()) as i64).collect();
    let (mut want, mut want_gradient, accumulate) = (upstream.clone(), vec![1.0; layout.len()], rng.bool());
    let (output, gradient) = (upload::<T>(gpu, &want), upload::<T>(gpu, &want_gradient));

    cpu.run(ndpool::Args::new(&input, &mut want).at(&indices), &mut Scratch::new()).unwrap();
    let args = ndpool::BackwardArgs::new(&upstream, &mut want_gradient).indices(&indices).accumulate(accumulate);
    cpu.backward(args, &mut Scratch::new()).unwrap();

    let (input, upstream, indices) =
        (upload::<T>(gpu, &input), upload::<T>(gpu, &upstream), gpu.upload(&indices).unwrap());
    plan.check_indices(&indices).unwrap();
    gpu.submit(|encoder| {
        plan.record(encoder, Args::new(&input, &output).at(&indices))?;
        plan.record_backward(encoder, BackwardArgs::new(&upstream, &gradient).indices(&indices).accumulate(accumulate))
    })
    .unwrap();
    for (got, want) in [(output, want), (gradient, want_gradient)] {
        expect::<T>(gpu, &got, &want, &vec![0.0; want.len()], &(&unpool, layout));
    }
}

#[test]
fn random_indices_and_layouts() {
    let Some(gpu) = gpu() else { return };
    for seed in 0..12 {
        let rng = &mut Rng::with_seed(seed);
        let (shape, axes) = cases::shape(rng, 2000);
        let size: Vec<usize> = axes.iter().map(|&axis| rng.usize(1..=2 * shape[axis])).collect();
        let half = seed % 4 == 3 && gpu.device().features().contains(Features::SHADER_F16);
        (if half { check::<f16> } else { check::<f32> })(&gpu, &cases::layout(rng, &shape), &axes, &size, rng);
    }
}

#[test]
fn an_index_outside_is_refused_by_the_check_and_by_the_next_download() {
    // Another test's download would take the error.
    let Some(gpu) = own_gpu(Default::default()) else { return };
    let plan = gpu.plan_unpool::<f32>(&Unpool::new(Window::sliding([2])), &Layout::row_major(&[2])).unwrap();
    let (input, output) = (gpu.upload(&[5f32, 6.0]).unwrap(), gpu.allocate::<f32>(4).unwrap());
    for bad in [4, -1, 1 << 32] {
        let indices = gpu.upload(&[1i64, bad]).unwrap();
        let error = plan.check_indices(&indices).unwrap_err().to_string();
        assert!(error.contains(&format!("indices holds {bad}, which is outside the 4 cells")), "{error}");
        gpu.submit(|encoder| plan.record(encoder, Args::new(&input, &output).at(&indices))).unwrap();
        let error = gpu.download::<f32>(&output, 4).unwrap_err().to_string();
        assert!(error.contains("an index outside its result"), "{error}");
        assert_eq!(gpu.download::<f32>(&output, 4).unwrap(), [0.0, 5.0, 0.0, 0.0]);
    }
}
