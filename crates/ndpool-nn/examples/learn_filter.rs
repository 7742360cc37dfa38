//! A graph learns a pool's weights back from the output of a known filter.
//!
//!     cargo run --release --example learn_filter

use ndpool::{Pool, Result, Window};
use ndpool_nn::{DType, Device, Graph, Mode, Operands, Tensor};

const SOBEL: [f32; 9] = [-1.0, 0.0, 1.0, -2.0, 0.0, 2.0, -1.0, 0.0, 1.0];

fn main() -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(0);
    let images = Tensor::from_vec((0..4 * 32 * 32 * 3).map(|_| rng.f32() * 2.0 - 1.0).collect(), &[4, 32, 32, 3])?;
    let filter = Pool::weighted(Window::sliding([3, 3]).stride([1, 1]).padding([1, 1])).axes([1, 2]);
    let sobel = Tensor::from_vec(SOBEL.to_vec(), &[3, 3])?;

    let mut weights = Tensor::full(1.0 / 9.0, &[3, 3], DType::F32, &Device::Cpu)?;
    for step in 0..=40 {
        let mut graph = Graph::new(Mode::Training);
        let (input, known) = (graph.constant(images.clone()), graph.constant(sobel.clone()));
        let learned = graph.variable(weights.clone());
        let edges = graph.pool_with(input, &filter, Operands::new().weights(known))?;
        let guess = graph.pool_with(input, &filter, Operands::new().weights(learned))?;
        let error = graph.sub(guess, edges)?;
        let squares = graph.mul(error, error)?;
        let loss = graph.mean(squares)?;

        graph.backward(loss)?;
        weights = weights.sub(&graph.gradient(learned)?.scale(0.4)?)?;
        if step % 5 == 0 {
            println!("step {step:2}  loss {:.2e}", graph.value(loss)?.item()?);
        }
    }

    let weights = weights.cells::<f32>()?;
    println!("learned {weights:.3?}");
    assert!(weights.iter().zip(SOBEL).all(|(got, want)| (got - want).abs() < 1e-3), "that is not the filter");
    Ok(())
}
