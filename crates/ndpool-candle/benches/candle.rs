//! ndpool-candle against candle's own pooling, on the networks' cases that candle supports: 2-D, with no padding, and
//! with gradients only where the kernel equals the stride.
//!
//!     cargo bench --bench candle

#[path = "../../ndpool-nn/benches/clock/mod.rs"]
mod clock;

use candle_core::{Device, Result, Tensor, Var};
use ndpool::Reduction::{Max, Mean};
use ndpool::{Pool, Window};

fn main() -> Result<()> {
    println!("{:36}{:>12}{:>12}{:>8}", "", "candle µs", "ndpool µs", "ratio");
    let mut ratios = [Vec::new(), Vec::new()];
    for (name, reduction, shape, kernel, stride, train) in [
        ("lenet", Max, [1, 6, 28, 28], 2, 2, false),
        ("alexnet", Max, [16, 64, 55, 55], 3, 2, false),
        ("vgg", Max, [8, 128, 112, 112], 2, 2, true),
        ("densenet-transition", Mean, [16, 128, 56, 56], 2, 2, true),
        ("resnet-head", Mean, [32, 2048, 7, 7], 7, 7, true),
        ("squeeze-excite", Mean, [8, 96, 56, 56], 56, 56, false),
    ] {
        let mut rng = fastrand::Rng::with_seed(0);
        let input = Tensor::from_iter((0..shape.iter().product()).map(|_| rng.f32()), &Device::Cpu)?.reshape(&shape)?;
        let pool = Pool::new(reduction, Window::sliding([kernel]).stride([stride])).axes([2, 3]);
        let ours = |input: &Tensor| ndpool_candle::pool(input, &pool);
        let theirs = |input: &Tensor| match reduction {
            Max => input.max_pool2d_with_stride(kernel, stride),
            _ => input.avg_pool2d_with_stride(kernel, stride),
        };
        let gap: f32 = (ours(&input)? - theirs(&input)?)?.abs()?.max_all()?.to_scalar()?;
        assert!(gap < 1e-4, "the results of {name} differ by {gap}");

        let mut report = |backward: bool, [theirs, ours]: [f64; 2]| {
            let name = format!("{name} {}", if backward { "and backward" } else { "" });
            println!("{name:36}{theirs:12.1}{ours:12.1}{:8.1}", theirs / ours);
            ratios[usize::from(backward)].push(theirs / ours);
        };
        report(false, clock::best_of([&mut || drop(theirs(&input).unwrap()), &mut || drop(ours(&input).unwrap())]));
        if train {
            let input = Var::from_tensor(&input)?;
            let step = |output: Result<Tensor>| drop(output.and_then(|output| output.backward()).unwrap());
            report(true, clock::best_of([&mut || step(theirs(&input)), &mut || step(ours(&input))]));
            // Whatever the operator, `backward` adds its gradient to new zeros.
            let [toll] =
                clock::best_of([&mut || drop(input.zeros_like().and_then(|zeros| zeros.add(&input)).unwrap())]);
            println!("{:36}{toll:12.1}{toll:12.1}", "  of which candle's own adding");
        }
    }
    for (name, ratios) in ["forward", "forward and backward"].iter().zip(ratios) {
        let mean = ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64;
        println!("geometric mean, {name:44}{:8.1}", mean.exp());
    }
    Ok(())
}
