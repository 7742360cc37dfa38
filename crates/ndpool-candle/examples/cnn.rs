//! A small candle CNN learns which way a noisy bar points. Its pooling overlaps and is padded, as in ResNet's stem,
//! which candle's own can neither compute nor differentiate.
//!
//!     cargo run --release --example cnn

use candle_core::{D, Device, Result, Tensor, Var};
use fastrand::Rng;
use ndpool::{Pool, Window};
use ndpool_candle::pool;

const SIDE: usize = 12;
/// The step from one cell of a bar to the next, for each class.
const DIRECTIONS: [(isize, isize); 4] = [(0, 1), (1, 0), (1, 1), (1, -1)];

/// Images, and their classes.
fn bars(count: usize, rng: &mut Rng) -> Result<(Tensor, Tensor)> {
    let mut cells: Vec<f32> = (0..count * SIDE * SIDE).map(|_| rng.f32() * 0.6 - 0.3).collect();
    let classes: Vec<u32> = (0..count).map(|_| rng.u32(..4)).collect();
    for (image, &class) in cells.chunks_mut(SIDE * SIDE).zip(&classes) {
        let ((down, right), side) = (DIRECTIONS[class as usize], SIDE as isize);
        let centre = rng.isize(2..side - 2) * side + rng.isize(2..side - 2);
        (-2..=2).for_each(|step| image[(centre + step * (down * side + right)) as usize] += 1.0);
    }
    Ok((Tensor::from_vec(cells, (count, 1, SIDE, SIDE), &Device::Cpu)?, Tensor::new(classes, &Device::Cpu)?))
}

fn parameter(shape: &[usize], rng: &mut Rng) -> Result<Var> {
    let scale = (6.0 / shape[1..].iter().product::<usize>() as f32).sqrt();
    let cells: Vec<f32> = (0..shape.iter().product()).map(|_| (rng.f32() * 2.0 - 1.0) * scale).collect();
    Var::from_vec(cells, shape, &Device::Cpu)
}

fn logits(images: &Tensor, [first, second, head]: &[Var; 3]) -> Result<Tensor> {
    let stem = Pool::max(Window::sliding([3, 3]).stride([2, 2]).padding([1, 1])).axes([2, 3]);
    let features = pool(&images.conv2d(first, 1, 1, 1, 1)?.relu()?, &stem)?;
    let features = pool(&features.conv2d(second, 1, 1, 1, 1)?.relu()?, &Pool::gem(Window::global()).axes([2, 3]))?;
    features.flatten_from(1)?.matmul(&head.t()?)
}

fn cross_entropy(logits: &Tensor, classes: &Tensor) -> Result<Tensor> {
    (logits.log_sum_exp(1)? - logits.gather(&classes.unsqueeze(1)?, 1)?.squeeze(1)?)?.mean_all()
}

fn main() -> Result<()> {
    let rng = &mut Rng::with_seed(0);
    let parameters = [parameter(&[8, 1, 3, 3], rng)?, parameter(&[8, 8, 3, 3], rng)?, parameter(&[4, 8], rng)?];
    let (unseen, answers) = bars(200, rng)?;

    let mut losses = Vec::new();
    for step in 0..=200 {
        if step % 25 == 0 {
            let logits = logits(&unseen, &parameters)?;
            let loss: f32 = cross_entropy(&logits, &answers)?.to_scalar()?;
            let right = logits.argmax(D::Minus1)?.eq(&answers)?.sum_all()?.to_scalar::<u8>()?;
            println!("step {step:3}  loss {loss:.3}  {right} of 200 unseen bars right");
            losses.push(loss);
        }
        let (images, classes) = bars(32, rng)?;
        let gradients = cross_entropy(&logits(&images, &parameters)?, &classes)?.backward()?;
        for parameter in &parameters {
            let gradient = gradients.get(parameter).expect("the loss depends on each parameter");
            parameter.set(&parameter.sub(&(gradient * 0.1)?)?)?;
        }
    }
    assert!(losses[losses.len() - 1] < losses[0] / 5.0, "the loss has not fallen");
    Ok(())
}
