use crate::support::{assert_close, cases, dot, finite_differences, random, values};
use ndpool::{Args, Layout, Pool, Scratch, Unpool, Window};
use ndpool_nn::{DType, Device, Flatten, Layer, Mode, Operands, Pooling, Reshape, Sequential, Tensor, Unpooling};

/// Checks the gradients of the input and of every parameter. Clones repeat the layer's draws.
fn check_gradients(why: &str, layer: &dyn Layer, input: &Tensor) {
    let mut trained = layer.clone_boxed();
    let output = trained.forward(input, Mode::Training).unwrap();
    assert_eq!(layer.output_shape(input.shape()).unwrap(), output.shape(), "{why}");
    let upstream = random(output.shape(), 3);
    let loss =
        |mut layer: Box<dyn Layer>, input: &Tensor| dot(&layer.forward(input, Mode::Training).unwrap(), &upstream);

    let want = finite_differences(input, |input| loss(layer.clone_boxed(), &input));
    assert_close(why, &trained.backward(&upstream).unwrap(), &want, 1e-6);
    for (index, parameter) in layer.parameters().into_iter().enumerate() {
        let want = finite_differences(parameter, |parameter| {
            let mut moved = layer.clone_boxed();
            *moved.parameters_mut()[index] = parameter;
            loss(moved, input)
        });
        assert_close(why, trained.gradients()[index], &want, 1e-6);
    }
}

fn network() -> Sequential {
    let weighted = Pool::weighted(Window::sliding([2, 2]).stride([1])).axes([2, 3]);
    let gem = Pool::gem(Window::adaptive([2])).axes([2]);
    let p = Tensor::from_vec(vec![2.5], &[]).unwrap();
    Sequential::new()
        .then(Pooling::with(weighted, Operands::new().weights(random(&[3, 2, 2], 4))).unwrap())
        .then(Sequential::new().then(Reshape::new([-1, 3, 20])).then(Pooling::with(gem, Operands::new().p(p)).unwrap()))
        .then(Flatten::new(1, -1))
}

#[test]
fn every_operator_passes_finite_differences() {
    for case in cases() {
        let mut layer = Pooling::with(case.pool.clone(), case.operands(case.parameter().cloned())).unwrap();
        check_gradients(&case.why, &layer, &random(&case.shape, 0));
        layer.set_training(false);
        check_gradients(&case.why, &layer, &random(&case.shape, 0));
    }
}

#[test]
fn a_nested_sequence_passes_finite_differences() {
    check_gradients("network", &network(), &random(&[2, 3, 6, 5], 0));
    check_gradients("no layers", &Sequential::new(), &random(&[3], 0));
}

#[test]
fn unpooling_and_a_pool_with_indices_pass_finite_differences() {
    let (input, window) = (random(&[2, 4, 6, 3], 0), Window::sliding([2, 2]));
    let mut down = Pooling::new(Pool::max(window.clone()).axes([1, 2]));
    let (peaks, indices) = down.forward_with_indices(&input, Mode::Training).unwrap();
    let mut up = Unpooling::new(Unpool::new(window).axes([1, 2]));
    up.set_indices(indices);
    check_gradients("unpooling", &up, &peaks);
    // Without overlap, the gradient of a maximum is unpooling.
    assert_close("indices", &down.backward(&peaks).unwrap(), &up.forward(&peaks, Mode::Inference).unwrap(), 0.0);
}

#[test]
fn a_layer_gives_what_its_plan_does() {
    let (input, pool) = (random(&[2, 9, 3], 0), Pool::stochastic(Window::sliding([3])).axes([1]));
    for mode in [Mode::Training, Mode::Inference] {
        let plan =
            pool.clone().training(mode == Mode::Training).plan::<f64>(&Layout::row_major(input.shape())).unwrap();
        let mut want = [0.0; 18];
        plan.run(Args::new(&values(&input), &mut want).seed(5), &mut Scratch::new()).unwrap();
        let mut layer = Pooling::with(pool.clone(), Operands::new().seed(5)).unwrap();
        assert_eq!(values(&layer.forward(&input, mode).unwrap()), want);
    }
}

#[test]
fn every_float_type_agrees_with_f64() {
    for (dtype, tolerance) in [(DType::F16, 2e-3), (DType::BF16, 2e-2), (DType::F32, 1e-5)] {
        for case in cases() {
            let passes = |wide: DType| {
                let round = |tensor: &Tensor| tensor.to_dtype(dtype).unwrap().to_dtype(wide).unwrap();
                let mut layer = Pooling::with(case.pool.clone(), case.operands(case.parameter().map(round))).unwrap();
                layer.set_training(false);
                let output = layer.forward(&round(&random(&case.shape, 0)), Mode::Training).unwrap();
                let gradient = layer.backward(&round(&random(output.shape(), 1))).unwrap();
                [output, gradient].into_iter().chain(layer.gradients().into_iter().cloned()).collect::<Vec<_>>()
            };
            for (got, want) in passes(dtype).iter().zip(passes(DType::F64)) {
                assert_eq!(got.dtype(), dtype);
                assert_close(&format!("{} in {dtype}", case.why), got, &want, tolerance);
            }
        }
    }
}

#[test]
fn an_empty_batch_has_an_empty_gradient() {
    for case in cases() {
        let mut layer = Pooling::with(case.pool.clone(), case.operands(case.parameter().cloned())).unwrap();
        let input = random(&[&[0], &case.shape[1..]].concat(), 0);
        let output = layer.forward(&input, Mode::Training).unwrap();
        assert_eq!(layer.backward(&output).unwrap().shape(), input.shape(), "{}", case.why);
        assert!(layer.gradients().into_iter().flat_map(values).all(|cell| cell == 0.0), "{}", case.why);
    }
}

#[test]
fn random_layers_draw_afresh_and_repeat_from_a_seed() {
    let input = random(&[8, 40], 0);
    for pool in [Pool::stochastic(Window::sliding([4])), Pool::max(Window::fractional([2], [13]))] {
        let draws = |operands| {
            let mut layer = Pooling::with(pool.clone().axes([1]), operands).unwrap();
            [(); 2].map(|()| values(&layer.forward(&input, Mode::Training).unwrap()))
        };
        let [first, second] = draws(Operands::new().seed(1));
        assert_ne!(first, second);
        assert!(!draws(Operands::new().seed(2)).contains(&second));
        assert_eq!(draws(Operands::new().seed(1)), [first, second]);
        assert_ne!(draws(Operands::new()), draws(Operands::new()));
    }
}

#[test]
fn evaluation_neither_draws_nor_moves_the_seed() {
    let (input, pool) = (random(&[64], 0), Pool::stochastic(Window::sliding([4])));
    let mut layer = Sequential::new().then(Pooling::with(pool, Operands::new().seed(1)).unwrap());
    let mut untouched = layer.clone();
    let expectation = values(&layer.forward(&input, Mode::Inference).unwrap());
    layer.set_training(false);
    assert!(!layer.training() && !layer.layers()[0].training());
    assert_eq!(values(&layer.forward(&input, Mode::Training).unwrap()), expectation);
    layer.set_training(true);
    let drawn = values(&layer.forward(&input, Mode::Training).unwrap());
    assert_ne!(drawn, expectation);
    assert_eq!(drawn, values(&untouched.forward(&input, Mode::Training).unwrap()));
}

#[test]
fn gradients_add_up_until_they_are_zeroed() {
    let mut network = network();
    assert_eq!(network.num_parameters(), 13);
    let output = network.forward(&random(&[2, 3, 6, 5], 0), Mode::Training).unwrap();
    network.backward(&output).unwrap();
    let once: Vec<Tensor> = network.gradients().into_iter().cloned().collect();
    network.to_device(&Device::Cpu).unwrap();
    network.backward(&output).unwrap();
    for (twice, once) in network.gradients_mut().into_iter().zip(&once) {
        assert_close("twice", twice, &once.scale(2.0).unwrap(), 0.0);
    }
    network.zero_grad().unwrap();
    assert_eq!(network.gradients().into_iter().flat_map(values).collect::<Vec<_>>(), [0.0; 13]);
}

#[test]
fn shape_layers_copy_nothing() {
    let rows: [(&mut dyn Layer, &[usize], &[usize]); 6] = [
        (&mut Flatten::new(1, -1), &[2, 3, 4], &[2, 12]),
        (&mut Flatten::new(-3, 1), &[2, 3, 4], &[6, 4]),
        (&mut Flatten::new(0, -1), &[], &[1]),
        (&mut Flatten::new(1, 2), &[0, 3, 4], &[0, 12]),
        (&mut Reshape::new([-1, 2, 2]), &[2, 3, 4], &[6, 2, 2]),
        (&mut Reshape::new([]), &[1, 1], &[]),
    ];
    for (layer, from, to) in rows {
        let input = random(from, 0);
        let output = layer.forward(&input, Mode::Training).unwrap();
        let back = layer.backward(&output).unwrap();
        assert_eq!((output.shape(), back.shape()), (to, from));
        assert_eq!(back.cells::<f64>().unwrap().as_ptr(), input.cells::<f64>().unwrap().as_ptr());
    }
}
