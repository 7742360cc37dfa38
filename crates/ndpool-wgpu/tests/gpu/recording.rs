//! Recording into the caller's own encoder, on the caller's own device.

use crate::adapter::{gpu, own_gpu};
use crate::cases::{self, Case};
use crate::compare::{check, check_on};
use crate::translation::SHADERS;
use fastrand::Rng;
use ndpool::{Layout, Pool, Reduction, Scratch, Window};
use ndpool_wgpu::{Args, wgpu};

#[test]
fn each_recording_keeps_its_own_randomness() {
    let Some(gpu) = own_gpu(wgpu::Limits::default()) else { return };
    let (layout, rng) = (Layout::row_major(&[2, 40]), &mut Rng::with_seed(0));
    let cells: Vec<f32> = (0..80).map(|_| cases::plain(rng) as f32).collect();
    let input = gpu.upload(&cells).unwrap();
    let draw = Pool::stochastic(Window::sliding([4])).training(true).axes([1]);
    let fractional = Pool::max(Window::fractional([2], [10])).axes([1]);

    let (mut encoder, mut expected) = (gpu.device().create_command_encoder(&Default::default()), Vec::new());
    for (pool, seed, samples) in
        [(&draw, 1, None), (&draw, 2, None), (&fractional, 0, Some([0.1, 0.9])), (&fractional, 0, Some([0.7, 0.4]))]
    {
        let (output, mut want) = (gpu.allocate::<f32>(20).unwrap(), [0.0; 20]);
        let (args, cpu_args) = (Args::new(&input, &output), ndpool::Args::new(&cells, &mut want));
        let (args, cpu_args) = match &samples {
            Some(samples) => (args.samples::<f64>(samples), cpu_args.samples(samples)),
            None => (args.seed(seed), cpu_args.seed(seed)),
        };
        gpu.plan::<f32>(pool, &layout).unwrap().record(&mut encoder, args).unwrap();
        pool.plan::<f32>(&layout).unwrap().run(cpu_args, &mut Scratch::new()).unwrap();
        expected.push((output, want));
    }
    gpu.queue().submit([encoder.finish()]);
    assert!(expected[0].1 != expected[1].1 && expected[2].1 != expected[3].1);
    for (output, want) in expected {
        assert_eq!(gpu.download::<f32>(&output, 20).unwrap(), want);
    }
}

#[test]
fn threads_share_scratch_memory_safely() {
    let Some(gpu) = gpu() else { return };
    let case = Case::new(Reduction::Mean, Window::sliding([9]).stride([1]), &[0, 1], Layout::row_major(&[60, 60]));
    std::thread::scope(|scope| {
        for seed in 0..4 {
            let (gpu, case, mut rng) = (&gpu, &case, Rng::with_seed(seed));
            scope.spawn(move || (0..10).for_each(|_| check::<f32>(gpu, case, &mut rng)));
        }
    });
}

#[test]
fn another_batch_size_compiles_no_shader() {
    let Some(gpu) = own_gpu(wgpu::Limits::default()) else { return };
    let blur = |kernel: usize| Window::sliding([kernel]).stride([1]).padding([kernel / 2]);
    for (reduction, window) in
        [(Reduction::Max, blur(3)), (Reduction::Mean, blur(15)), (Reduction::Lp, Window::global())]
    {
        for (axes, image) in [([2, 3], [4, 20, 20]), ([1, 2], [20, 20, 4])] {
            let compiled = [2, 3, 7].map(|batch| {
                let (layout, before) = (Layout::row_major(&[&[batch], &image[..]].concat()), SHADERS.get());
                let case = Case::new(reduction, window.clone(), &axes, layout);
                check_on::<f32>(&gpu, &case, vec![1.0; case.layout.len()], &mut Rng::with_seed(0));
                SHADERS.get() - before
            });
            assert!(compiled[0] > 0 && compiled[1..] == [0, 0], "{reduction}: {compiled:?}");
        }
    }
}
