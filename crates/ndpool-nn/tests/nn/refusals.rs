use crate::support::random;
use ndpool::{Pool, Result, Unpool, Window};
use ndpool_nn::{
    DType, Device, Flatten, Graph, Layer, Mode, Operands, Pooling, Reshape, Sequential, Tensor, Unpooling,
};
use std::fmt::Debug;

#[track_caller]
fn refused<T: Debug>(result: Result<T>, cause: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(cause), "{message:?} lacks {cause:?}");
}

fn pairs() -> Window {
    Window::sliding([2])
}

fn integers(cells: &[i64]) -> Tensor {
    Tensor::from_vec(cells.to_vec(), &[cells.len()]).unwrap()
}

#[test]
fn of_tensors() {
    let (row, huge) = (random(&[4], 0), usize::MAX / 2);
    refused(Tensor::from_vec(vec![1.0; 3], &[2, 2]), "there are 3 cells, but shape [2, 2] has 4");
    refused(Tensor::from_vec(vec![1.0; 0], &[huge, huge, 0]), "more cells than can be addressed");
    refused(Tensor::full(0.0, &[huge], DType::F64, &Device::Cpu), "could not allocate");
    refused(row.cells::<f32>(), "holds float64, not float32");
    refused(row.item(), "has shape [4]");
    refused(row.reshape(&[3]), "cannot become [3]");
    refused(row.add(&random(&[2, 2], 0)), "has shape [2, 2], but the first has [4]");
    refused(row.mul(&row.to_dtype(DType::F16).unwrap()), "holds float16, but the first holds float64");
    refused(integers(&[1]).scale(2.0), "must hold floats");
}

#[test]
fn of_a_backward_pass_without_its_forward_pass() {
    let mut unpooling = Unpooling::new(Unpool::new(pairs()));
    unpooling.set_indices(integers(&[0, 2, 4, 6]));
    let layers: [Box<dyn Layer>; 5] = [
        Box::new(Pooling::new(Pool::max(pairs()))),
        Box::new(unpooling),
        Box::new(Flatten::new(0, 0)),
        Box::new(Reshape::new([2, 2])),
        Box::new(Sequential::new()),
    ];
    for mut layer in layers {
        let (input, cause) =
            (random(&[4], 0), format!("backward of {} needs a forward in Mode::Training", layer.name()));
        refused(layer.backward(&input), &cause);
        let output = layer.forward(&input, Mode::Training).unwrap();
        refused(layer.clone().backward(&output), &cause);
        refused(layer.backward(&random(&[1, output.len()], 0)), "but the last output has");
        refused(layer.backward(&output.to_dtype(DType::F32).unwrap()), "the gradient holds float32");
        layer.backward(&output).unwrap();
        layer.forward(&input, Mode::Inference).unwrap();
        refused(layer.backward(&output), &cause);
    }
}

#[test]
fn of_layers() {
    let row = random(&[4], 0);
    let forward = |pool, operands| Pooling::with(pool, operands)?.forward(&row, Mode::Training);
    let (weights, p) = (|tensor| Operands::new().weights(tensor), |tensor| Operands::new().p(tensor));
    refused(forward(Pool::weighted(pairs()), Operands::new()), "needs weights");
    refused(forward(Pool::weighted(pairs()), weights(random(&[1, 2], 0))), "weights has shape [1, 2]");
    refused(forward(Pool::weighted(pairs()), weights(integers(&[1, 2]))), "weights holds int64");
    refused(forward(Pool::max(pairs()), weights(random(&[2], 0))), "of mean and weighted");
    refused(forward(Pool::gem(pairs()), p(random(&[2], 0))), "p must be a single cell");
    refused(forward(Pool::lp(pairs()), p(random(&[1], 0))), "only gem");
    refused(forward(Pool::max(pairs()), Operands::new().seed(1)), "seed is an option of");
    refused(Pooling::new(Pool::mean(pairs())).forward_with_indices(&row, Mode::Inference), "not of mean");

    let mut layer = Pooling::new(Pool::max(pairs()));
    let output = layer.forward(&row, Mode::Training).unwrap();
    refused(layer.forward(&integers(&[1, 2]), Mode::Training), "the input must hold floats");
    refused(layer.backward(&output), "needs a forward");

    let mut unpooling = Unpooling::new(Unpool::new(pairs()));
    refused(unpooling.forward(&row, Mode::Training), "set_indices");
    for (indices, cause) in [
        (row.clone(), "indices must hold int64"),
        (integers(&[0]), "indices has shape [1]"),
        (integers(&[0, 1, 2, 8]), "indices holds 8"),
    ] {
        unpooling.set_indices(indices);
        refused(unpooling.forward(&row, Mode::Training), cause);
    }

    refused(Flatten::new(1, 3).output_shape(&[2, 3]), "end_dim is 3, but shape [2, 3] has only 2 axes");
    refused(Flatten::new(-1, 0).output_shape(&[2, 3]), "start_dim -1 comes after end_dim 0");
    refused(Reshape::new([-1, -1]).output_shape(&[4]), "only one negative length");
    refused(Reshape::new([-2]).output_shape(&[4]), "only one negative length");
    refused(Reshape::new([-1, 3]).output_shape(&[4]), "cannot become [-1, 3]");
    refused(Reshape::new([-1, 0]).output_shape(&[0]), "cannot become [-1, 0]");
    let mut chain = Sequential::new().then(Reshape::new([4])).then(Pooling::new(Pool::max(Window::sliding([5]))));
    refused(chain.forward(&row, Mode::Training), "layer 1 (Pooling): kernel_size 5");
}

#[test]
fn of_graphs() {
    let (mut graph, mut other) = (Graph::new(Mode::Training), Graph::new(Mode::Inference));
    let (row, square) = (graph.variable(random(&[4], 0)), graph.constant(random(&[2, 2], 0)));
    let (empty, whole) = (graph.variable(random(&[0], 0)), graph.variable(integers(&[1])));
    let foreign = other.variable(random(&[1], 0));
    refused(graph.value(foreign), "another graph");
    refused(graph.add(row, foreign), "another graph");
    refused(graph.concatenate(&[row, foreign], 0), "another graph");
    refused(graph.pool_with(row, &Pool::gem(pairs()), Operands::new().p(foreign)), "another graph");
    refused(graph.backward(foreign), "another graph");
    refused(other.backward(foreign), "Mode::Inference has no gradients");
    refused(graph.backward(row), "a loss is a single cell, but this has shape [4]");
    refused(graph.backward(whole), "must hold floats");
    refused(graph.backward_with(row, &random(&[2, 2], 0)), "the gradient has shape [2, 2], but the node has [4]");
    refused(graph.gradient(square), "depends on no variable");
    refused(graph.concatenate(&[], 0), "nothing to concatenate");
    refused(graph.concatenate(&[row], -2), "axis is -2");
    refused(graph.concatenate(&[square, row], 1), "part 1 has shape [4] and the first has [2, 2]");
    refused(graph.concatenate(&[row, whole], 0), "part 1 holds int64");
    refused(graph.mean(empty), "no cell to take the mean of");
}
