use crate::support::{LAYOUTS, assert_close, cases, dot, finite_differences, random, values};
use ndpool::{Padding, Pool, Result, Unpool, Window};
use ndpool_nn::{DType, Graph, Layer, Mode, NodeId, Operands, Pooling, Tensor};

/// Checks the gradient of each variable of the graph that `build` makes.
fn check_gradients(why: &str, variables: &[Tensor], build: impl Fn(&mut Graph<'_>, &[NodeId]) -> Result<NodeId>) {
    let run = |variables: &[Tensor], mode| {
        let mut graph = Graph::new(mode);
        let nodes: Vec<NodeId> = variables.iter().map(|value| graph.variable(value.clone())).collect();
        let output = build(&mut graph, &nodes).unwrap();
        (graph, nodes, output)
    };
    let (mut graph, nodes, output) = run(variables, Mode::Training);
    let upstream = random(graph.value(output).unwrap().shape(), 9);
    graph.backward_with(output, &upstream).unwrap();
    for (index, &node) in nodes.iter().enumerate() {
        let want = finite_differences(&variables[index], |moved| {
            let mut variables = variables.to_vec();
            variables[index] = moved;
            let (graph, _, output) = run(&variables, Mode::Inference);
            dot(graph.value(output).unwrap(), &upstream)
        });
        assert_close(&format!("{why}, variable {index}"), &graph.gradient(node).unwrap(), &want, 1e-6);
    }
}

/// YOLO's SPPF: the input and three chained maxima, joined along the channels.
fn sppf(graph: &mut Graph<'_>, input: NodeId, axes: [isize; 2]) -> Result<NodeId> {
    let pool = Pool::max(Window::sliding([3, 3]).stride([1, 1]).padding(Padding::Same)).axes(axes);
    let mut parts = vec![input];
    for last in 0..3 {
        parts.push(graph.pool(parts[last], &pool)?);
    }
    graph.concatenate(&parts, if axes == [2, 3] { 1 } else { -1 })
}

#[test]
fn every_operator_passes_finite_differences() {
    for case in cases() {
        let variables: Vec<Tensor> = [random(&case.shape, 0)].into_iter().chain(case.parameter().cloned()).collect();
        check_gradients(&case.why, &variables, |graph, nodes| {
            graph.pool_with(nodes[0], &case.pool, case.operands(nodes.get(1).copied()))
        });
    }
}

#[test]
fn sppf_passes_finite_differences() {
    for (shape, axes) in LAYOUTS {
        check_gradients("SPPF", &[random(&shape, 0)], |graph, nodes| sppf(graph, nodes[0], axes));
    }
}

#[test]
fn sppf_agrees_in_every_float_type() {
    let (shape, axes) = LAYOUTS[1];
    let gradient = |rounded: DType, dtype: DType| {
        let mut graph = Graph::new(Mode::Training);
        let input = graph.variable(random(&shape, 0).to_dtype(rounded)?.to_dtype(dtype)?);
        let joined = sppf(&mut graph, input, axes)?;
        let loss = graph.sum(joined)?;
        graph.backward(loss)?;
        graph.gradient(input)
    };
    for dtype in [DType::F16, DType::BF16, DType::F32] {
        // These gradients are small whole numbers.
        assert_close("SPPF", &gradient(dtype, dtype).unwrap(), &gradient(dtype, DType::F64).unwrap(), 0.0);
    }
}

#[test]
fn unpooling_passes_finite_differences() {
    check_gradients("SegNet", &[random(&[2, 5, 4], 0)], |graph, nodes| {
        let window = Window::sliding([2]);
        let (peaks, indices) =
            graph.pool_with_indices(nodes[0], &Pool::max(window.clone()).axes([1]), Operands::new())?;
        let squares = graph.mul(peaks, peaks)?;
        graph.unpool(squares, &Unpool::new(window).axes([1]).output_size([5]), &indices)
    });
}

#[test]
fn random_graphs_pass_finite_differences() {
    const SHAPE: [usize; 3] = [2, 3, 2];
    for seed in 0..40 {
        check_gradients(&format!("seed {seed}"), &[random(&SHAPE, 1), random(&SHAPE, 2)], |graph, variables| {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut nodes = [variables, &[graph.constant(random(&SHAPE, 3))]].concat();
            for _ in 0..6 {
                let [first, second] = [(); 2].map(|()| nodes[rng.usize(..nodes.len())]);
                nodes.push(match rng.u8(..5) {
                    0 => graph.add(first, second)?,
                    1 => graph.sub(first, second)?,
                    2 => graph.mul(first, second)?,
                    3 => graph.scale(first, -0.7)?,
                    _ => {
                        let joined = graph.concatenate(&[first, second], rng.isize(-3..3))?;
                        let pairs = graph.reshape(joined, &[2, 3, 4])?;
                        graph.pool(pairs, &Pool::mean(Window::sliding([2])).axes([2]))?
                    }
                });
            }
            let all = graph.concatenate(&nodes, 1)?;
            if rng.bool() { graph.mean(all) } else { graph.sum(all) }
        });
    }
}

#[test]
fn joins_give_the_right_values() -> Result<()> {
    let mut graph = Graph::new(Mode::Inference);
    let column = graph.constant(Tensor::from_vec(vec![1.0, 4.0], &[2, 1])?);
    let square = graph.constant(Tensor::from_vec(vec![2.0, 3.0, 5.0, 6.0], &[2, 2])?);
    let empty = graph.constant(random(&[2, 0], 0));
    let joined = graph.concatenate(&[column, empty, square], 1)?;
    assert_eq!(values(graph.value(joined)?), [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    let (sum, mean) = (graph.sum(joined)?, graph.mean(joined)?);
    assert_eq!((graph.value(sum)?.item()?, graph.value(mean)?.item()?), (21.0, 3.5));
    assert!(graph.value(sum)?.shape().is_empty());
    Ok(())
}

#[test]
fn a_layer_node_matches_a_pool_node() -> Result<()> {
    for case in cases() {
        let mut layer = Pooling::with(case.pool.clone(), case.operands(case.parameter().cloned()))?;
        let mut graph = Graph::new(Mode::Training);
        let inputs = [(); 2].map(|()| graph.variable(random(&case.shape, 0)));
        let parameter = case.parameter().map(|value| graph.variable(value.clone()));
        let outputs =
            [graph.layer(inputs[0], &mut layer)?, graph.pool_with(inputs[1], &case.pool, case.operands(parameter))?];
        let product = graph.mul(outputs[0], outputs[1])?;
        let loss = graph.sum(product)?;
        graph.backward(loss)?;
        assert_close(&case.why, &graph.gradient(inputs[0])?, &graph.gradient(inputs[1])?, 0.0);
        if let Some(parameter) = parameter {
            let want = graph.gradient(parameter)?;
            assert_close(&case.why, layer.gradients()[0], &want, 0.0);
        }
    }
    Ok(())
}

#[test]
fn backward_passes_add_up_until_zero_grad() -> Result<()> {
    let weights = Operands::new().weights(Tensor::from_vec(vec![1.0], &[1])?);
    let mut layer = Pooling::with(Pool::weighted(Window::sliding([1])), weights)?;
    let mut graph = Graph::new(Mode::Training);
    let [x, unused] = [(); 2].map(|()| graph.variable(Tensor::from_vec(vec![3.0], &[1]).unwrap()));
    let five = graph.constant(Tensor::from_vec(vec![5.0], &[1])?);
    let (square, weighted) = (graph.mul(x, x)?, graph.layer(five, &mut layer)?);
    let loss = graph.add(square, weighted)?;
    for passes in [1.0, 2.0] {
        graph.backward(loss)?;
        assert_eq!((graph.gradient(x)?.item()?, graph.gradient(square)?.item()?), (6.0 * passes, passes));
    }
    assert_eq!(graph.gradient(unused)?.item()?, 0.0);
    graph.zero_grad()?;
    assert_eq!(graph.gradient(x)?.item()?, 0.0);
    graph.backward(loss)?;
    assert_eq!(layer.gradients()[0].item()?, 5.0, "a layer learns from a constant input too");
    Ok(())
}

#[test]
fn masks_medians_and_modes() -> Result<()> {
    let (rows, mask) = (Window::sliding([3]).stride([1]), Tensor::from_vec(vec![1i64, 0, 1, 1, 1], &[1, 5])?);
    let wrapped =
        |window: Window| Pool::quantile(window.padding([(0, 1)]).padding_mode([ndpool::PaddingMode::Wrap])).q(0.3);
    for pool in [Pool::mean, Pool::median, Pool::var, Pool::std, wrapped].map(|pool| pool(rows.clone()).axes([1])) {
        let x = random(&[2, 5], 0);
        check_gradients("masked", std::slice::from_ref(&x), |graph, nodes| {
            let mask = graph.constant(mask.clone());
            graph.pool_with(nodes[0], &pool, Operands::new().mask(mask))
        });
        let mut layer = Pooling::new(pool);
        layer.set_mask(Some(mask.clone()));
        let output = layer.forward(&x, Mode::Training)?;
        let gradient = values(&layer.backward(&output)?);
        assert!(gradient[1] == 0.0 && gradient[6] == 0.0 && gradient.iter().any(|&cell| cell != 0.0));
    }
    let modes = Pooling::new(Pool::mode(rows).axes([1])).forward(&mask, Mode::Inference)?;
    assert_eq!(*modes.cells::<i64>()?, [1, 1, 1]);
    Ok(())
}
