//! Arrays beyond one binding and one row of workgroups, and what the GPU cannot do.

use crate::adapter::{gpu, own_gpu};
use crate::cases::{Case, storage};
use crate::compare::check;
use crate::unpooling;
use fastrand::Rng;
use ndpool::{Bins, Layout, Pool, Reduction, Scratch, Window, f16};
use ndpool_wgpu::wgpu::Limits;
use ndpool_wgpu::{Args, BackwardArgs, Error, Gpu, Result};

fn cramped(binding: u64, buffers: u32) -> Limits {
    Limits {
        max_storage_buffer_binding_size: binding,
        max_storage_buffers_per_shader_stage: buffers,
        max_compute_workgroups_per_dimension: 12,
        max_compute_invocations_per_workgroup: 32,
        ..Limits::default()
    }
}

#[test]
fn random_cases_are_split_over_small_bindings_and_dispatches() {
    // The smaller the bindings, the more of them a shader needs. Few drivers have many.
    let Some(most) = gpu().map(|gpu| gpu.device().limits().max_storage_buffers_per_shader_stage) else { return };
    let (binding, buffers) = if most >= 28 { (5000, 28) } else { (8192, most) };
    let (Some(gpu), rng) = (own_gpu(cramped(binding, buffers)), &mut Rng::with_seed(1)) else { return };
    for reduction in [Reduction::Max, Reduction::Max, Reduction::Mean, Reduction::Lp, Reduction::Weighted].repeat(2) {
        let mut cases = std::iter::repeat_with(|| Case::random(rng, reduction, 2500));
        let splits = |case: &Case| 4 * case.layout.len() as u64 > binding && storage(&case.layout) <= 4096;
        check::<f32>(&gpu, &cases.find(splits).unwrap(), rng);
    }
    unpooling::check::<f32>(&gpu, &Layout::row_major(&[2, 25, 30]), &[1, 2], &[40, 60], rng);
}

#[test]
fn one_plane_of_more_than_128_mib() {
    // The default limits are WebGPU's, so this is split on every adapter.
    let Some(gpu) = own_gpu(Limits::default()) else { return };
    let layout = Layout::row_major(&[5801, 5800]);
    assert!(4 * layout.len() as u64 > gpu.device().limits().max_storage_buffer_binding_size);
    let pool = Pool::max(Window::sliding([3, 2]).stride([2, 2]));
    let (plan, cpu) = (gpu.plan::<f32>(&pool, &layout).unwrap(), pool.plan::<f32>(&layout).unwrap());
    let (mut rng, outputs) = (Rng::with_seed(0), plan.output_layout().len());
    let cells: Vec<f32> = (0..layout.len()).map(|_| rng.f32()).collect();

    let (mut want, mut indices, mut want_gradient) = (vec![0.0; outputs], vec![0; outputs], vec![0.0; layout.len()]);
    cpu.run(ndpool::Args::new(&cells, &mut want).indices(&mut indices), &mut Scratch::new()).unwrap();
    cpu.backward(ndpool::BackwardArgs::new(&want, &mut want_gradient).indices(&indices), &mut Scratch::new()).unwrap();

    let (input, output) = (gpu.upload(&cells).unwrap(), gpu.allocate::<f32>(outputs).unwrap());
    let (saved, gradient) =
        (gpu.allocate::<u8>(plan.saved_bytes()).unwrap(), gpu.allocate::<f32>(cells.len()).unwrap());
    gpu.submit(|encoder| {
        plan.record(encoder, Args::new(&input, &output).saving(&saved))?;
        plan.record_backward(encoder, BackwardArgs::new(&output, &gradient).saved(&saved))
    })
    .unwrap();
    assert!(gpu.download::<f32>(&output, outputs).unwrap() == want);
    assert!(gpu.download::<f32>(&gradient, cells.len()).unwrap() == want_gradient);
}

fn run(gpu: &Gpu, pool: &Pool, layout: &Layout, cells: usize) -> Result<()> {
    let plan = gpu.plan::<f32>(pool, layout)?;
    let (input, output) = (gpu.allocate::<f32>(cells)?, gpu.allocate::<f32>(plan.output_layout().len())?);
    gpu.submit(|encoder| plan.record(encoder, Args::new(&input, &output)))
}

#[test]
fn what_the_gpu_lacks_is_named() {
    let Some(gpu) = own_gpu(cramped(5000, 8)) else { return };
    let (line, max) = (Layout::row_major(&[8]), Pool::max(Window::global()));
    let repeated = |len| Layout::new(&[len], &[0], 0);
    for (result, want) in [
        (gpu.plan::<f16>(&max, &line).map(drop), "float16"),
        (gpu.plan::<u8>(&max, &line).map(drop), "uint8"),
        (run(&gpu, &Pool::median(Window::global()), &line, 8), "median pooling"),
        (run(&gpu, &Pool::mean(Window::adaptive([3]).bins(Bins::Area)), &line, 8), "area bins"),
        (run(&gpu, &max, &Layout::row_major(&[100_000]), 100_000), "bindings"),
        (run(&gpu, &max, &repeated(1 << 31), 1), "2147483648 cells"),
        (run(&gpu, &max, &repeated(1 << 21), 1), "2048 workgroups"),
        (run(&gpu, &Pool::stochastic(Window::global()).training(true), &repeated(1 << 20), 1), "draws"),
    ] {
        assert!(matches!(&result, Err(Error::Unsupported(what)) if what.contains(want)), "{want}: {result:?}");
    }
}

#[test]
fn too_large_a_buffer_is_out_of_memory() {
    let Some(gpu) = gpu() else { return };
    assert!(matches!(gpu.allocate::<f32>(usize::MAX), Err(Error::OutOfMemory(_))));
}

#[test]
fn every_call_on_a_lost_device_says_so() {
    let Some(gpu) = own_gpu(Limits::default()) else { return };
    let plan = |pool| gpu.plan::<f32>(&pool, &Layout::row_major(&[2])).unwrap();
    let (used, fresh) = (plan(Pool::max(Window::global())), plan(Pool::min(Window::global())));
    let (input, output) = (gpu.upload(&[1f32, 2.0]).unwrap(), gpu.allocate::<f32>(1).unwrap());
    gpu.submit(|encoder| used.record(encoder, Args::new(&input, &output))).unwrap();
    let encoder = &mut gpu.device().create_command_encoder(&Default::default());

    gpu.device().destroy();
    assert_eq!(used.record(encoder, Args::new(&input, &output)), Err(Error::Lost));
    assert_eq!(fresh.record(encoder, Args::new(&input, &output)), Err(Error::Lost));
    assert_eq!(gpu.submit(|_| Ok(())), Err(Error::Lost));
    assert_eq!(gpu.upload(&[1f32]), Err(Error::Lost));
    assert_eq!(gpu.download::<f32>(&output, 1), Err(Error::Lost));
}
