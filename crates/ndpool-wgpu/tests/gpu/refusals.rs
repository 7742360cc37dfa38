//! Bad arguments are refused, in words that name them, and leave the encoder as it was.

use crate::adapter::gpu;
use ndpool::{Layout, Pool, Unpool, Window};
use ndpool_wgpu::{Args, BackwardArgs, Error, wgpu};

#[test]
fn bad_arguments_are_refused() {
    let Some(gpu) = gpu() else { return };
    let (line, pairs) = (Layout::row_major(&[8]), || Window::sliding([2]));
    let plan = |pool: Pool| gpu.plan::<f32>(&pool, &line).unwrap();
    let [max, sum, lp, weighted] = [Pool::max, Pool::sum, Pool::lp, Pool::weighted].map(|pool| plan(pool(pairs())));
    let fractional = plan(Pool::max(Window::fractional([2], [4])));
    let unpool = gpu.plan_unpool::<f32>(&Unpool::new(pairs()), &line).unwrap();
    let reversed = gpu.plan::<f32>(&Pool::max(pairs()), &Layout::new(&[8], &[-1], 0)).unwrap();
    let [x, y, other, short, destroyed] = [16, 16, 16, 3, 16].map(|len| gpu.allocate::<f32>(len).unwrap());
    let usage = wgpu::BufferUsages::VERTEX;
    let vertices =
        gpu.device().create_buffer(&wgpu::BufferDescriptor { label: None, size: 64, usage, mapped_at_creation: false });
    destroyed.destroy();
    let (args, back) = (Args::new(&x, &y), BackwardArgs::new(&y, &x));

    let outcome = gpu.submit(|encoder| {
        for (result, want) in [
            (gpu.plan::<u8>(&Pool::max(Window::sliding([9])), &line).map(drop), "kernel_size 9"),
            (max.record(encoder, Args::new(&short, &y)), "input has 12 bytes, but needs 32"),
            (max.record(encoder, Args::new(&x, &short)), "output has 12 bytes, but needs 16"),
            (max.record(encoder, args.indices(&short)), "indices has 12 bytes, but needs 32"),
            (max.record(encoder, Args::new(&vertices, &y)), "STORAGE"),
            (max.record(encoder, Args::new(&destroyed, &y)), "destroyed"),
            (max.record(encoder, Args::new(&x, &x)), "the output and the input are in one buffer"),
            (max.record(encoder, args.at(&other)), "only unpooling reads indices"),
            (max.record(encoder, args.seed(1)), "seed is an option of"),
            (max.record(encoder, args.weights(&other, &[2])), "weights is an option of mean and weighted"),
            (reversed.record(encoder, args), "reaches cells -7..1"),
            (sum.record(encoder, args.indices(&other)), "return_indices is an option of max and min"),
            (weighted.record(encoder, args), "needs weights"),
            (weighted.record(encoder, args.weights(&other, &[3])), "weights has shape [3]"),
            (fractional.record(encoder, args.samples(&[1.0f32])), "sample 0 is 1"),
            (fractional.record(encoder, args.samples(&[0u8])), "samples are uint8"),
            (unpool.record(encoder, args), "unpooling needs indices"),
            (max.record_backward(encoder, back), "needs what its forward pass saved"),
            (lp.record_backward(encoder, back), "needs the forward pass's input"),
            (sum.record_backward(encoder, back.p_gradient(&other)), "only gem has a gradient of p"),
            (sum.record_backward(encoder, BackwardArgs::new(&y, &short)), "gradient has 12 bytes, but needs 32"),
            (max.check_indices(&other), "only unpooling reads indices"),
            (gpu.download::<f32>(&short, 4).map(drop), "has 12 bytes, but needs 16"),
            (gpu.download::<f32>(&vertices, 4).map(drop), "COPY_SRC"),
        ] {
            assert!(
                matches!(&result, Err(Error::Refused(why)) if why.to_string().contains(want)),
                "{want}: {result:?}"
            );
        }
        Ok(())
    });
    assert_eq!(outcome, Ok(()));
}
