//! The operators against candle's own, against ndpool-nn's layers, and against finite differences.

use candle_core::op::BackpropOp;
use candle_core::{CpuStorage, DType, Device, Result, Storage, Tensor, Var};
use ndpool::{Pool, Unpool, Window};
use ndpool_candle::{Operands, pool, pool_with, pool_with_indices, unpool};
use ndpool_nn::{Layer, Mode, Pooling};

const SHAPE: [usize; 4] = [2, 3, 6, 4];

fn random(shape: &[usize], seed: u64) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(seed);
    Tensor::from_iter((0..shape.iter().product()).map(|_| rng.f64() * 4.0 - 1.0), &Device::Cpu)
        .and_then(|cells| cells.reshape(shape))
        .unwrap()
}

fn values(tensor: &Tensor) -> Vec<f64> {
    tensor.to_dtype(DType::F64).and_then(|wide| wide.flatten_all()?.to_vec1()).unwrap()
}

#[track_caller]
fn assert_close(why: &str, got: &Tensor, want: &[f64], tolerance: f64) {
    let got = values(got);
    assert_eq!(got.len(), want.len(), "{why}");
    let wrong = got
        .iter()
        .zip(want)
        .position(|(got, want)| (got - want).abs() > tolerance * (1.0 + want.abs()) || got.is_nan());
    assert_eq!(wrong, None, "{why}: {got:?} is not {want:?}");
}

/// A loss that weighs each cell differently.
fn loss(output: &Tensor) -> Result<Tensor> {
    (output.to_dtype(DType::F64)? * random(output.dims(), 9))?.sum_all()
}

fn gradient(output: &Tensor, of: &Tensor) -> Result<Tensor> {
    Ok(loss(output)?.backward()?.get(of).expect("it has a gradient").clone())
}

fn stem() -> Window {
    Window::sliding([3, 3]).stride([2, 2]).padding([1, 1])
}

/// An operator, with its weights, its `p` and its seed.
type Operator = (Pool, Option<Tensor>, Option<Tensor>, Option<u64>);

fn operators() -> Vec<Operator> {
    [
        (Pool::max(stem()), None, None, None),
        (Pool::min(Window::sliding([2]).dilation([2]).ceil_mode(true)), None, None, None),
        (Pool::sum(Window::spatial_pyramid([1, 2])), None, None, None),
        (Pool::mean(stem()).count_include_pad(true), None, None, None),
        (Pool::max(Window::adaptive([4, 3])), None, None, None),
        (Pool::lp(stem()).p(3.0), None, None, None),
        (Pool::var(stem()), None, None, None),
        (Pool::quantile(stem().padding_mode([ndpool::PaddingMode::Reflect])).q(0.3), None, None, None),
        (Pool::mean(Window::footprint(&ndarray::array![[true, false], [true, true]])), None, None, None),
        (Pool::std(Window::global()).ddof(1), None, None, None),
        (Pool::gem(Window::global()), None, Some(Tensor::new(&[2.5], &Device::Cpu).unwrap()), None),
        (Pool::weighted(stem()), Some(random(&[3, 3], 1).t().unwrap()), None, None),
        (Pool::weighted(stem()), Some(random(&[3, 3, 3], 2)), None, None),
        (Pool::stochastic(stem()).training(true), None, None, Some(7)),
        (Pool::max(Window::fractional([2], [4, 3])), None, None, Some(7)),
    ]
    .map(|(pool, weights, p, seed)| (pool.axes([2, 3]), weights, p, seed))
    .into()
}

/// Views of `SHAPE`, each with the shape of the tensor that it is made from.
type View = (&'static str, &'static [usize], fn(&Tensor) -> Result<Tensor>);

const VIEWS: [View; 5] = [
    ("contiguous", &SHAPE, |base| Ok(base.clone())),
    ("channels last", &[2, 6, 4, 3], |base| base.permute((0, 3, 1, 2))),
    ("transposed", &[2, 3, 4, 6], Tensor::t),
    ("narrowed", &[2, 5, 6, 7], |base| base.narrow(1, 2, 3)?.narrow(3, 1, 4)),
    ("broadcast", &[2, 1, 6, 4], |base| base.broadcast_as(&SHAPE)),
];

#[test]
fn every_operator_matches_its_layer_in_every_view_and_type() -> Result<()> {
    let plain = |tensor: &Tensor| ndpool_nn::Tensor::from_vec(values(tensor), tensor.dims()).unwrap();
    let cells = |tensor: &ndpool_nn::Tensor| tensor.cells::<f64>().unwrap().into_owned();
    for (dtype, tolerance) in [(DType::F64, 1e-12), (DType::F32, 1e-5), (DType::F16, 1e-2), (DType::BF16, 6e-2)] {
        for ((operator, weights, p, seed), (name, shape, view)) in
            operators().iter().flat_map(|operator| VIEWS.map(|view| (operator, view)))
        {
            let why = format!("{operator:?}, {name}, {dtype:?}");
            let base = Var::from_tensor(&random(shape, 0).to_dtype(dtype)?)?;
            let learned = weights.as_ref().or(p.as_ref()).map(Var::from_tensor).transpose()?;
            let (ours, theirs) = match (learned.as_deref(), seed) {
                (Some(p), _) if weights.is_none() => (Operands::new().p(p), ndpool_nn::Operands::new().p(plain(p))),
                (Some(w), _) => (Operands::new().weights(w), ndpool_nn::Operands::new().weights(plain(w))),
                (_, Some(seed)) if dtype == DType::F64 || !why.contains("Stochastic") => {
                    (Operands::new().seed(*seed), ndpool_nn::Operands::new().seed(*seed))
                }
                // Narrower floats draw from other bits.
                (_, Some(_)) => continue,
                _ => Default::default(),
            };
            let input = view(&base)?;
            let output = pool_with(&input, operator, ours)?;
            assert_eq!(output.dtype(), dtype, "{why}");

            let mut layer = Pooling::with(operator.clone(), theirs).unwrap();
            let want = layer.forward(&plain(&input), Mode::Training).unwrap();
            assert_eq!(output.dims(), want.shape(), "{why}");
            assert_close(&why, &output, &cells(&want), tolerance);

            let of_view = cells(&layer.backward(&plain(&random(output.dims(), 9))).unwrap());
            let through_view =
                (input.to_dtype(DType::F64)? * Tensor::from_vec(of_view, &SHAPE, &Device::Cpu)?)?.backward()?;
            assert_close(&why, &gradient(&output, &base)?, &values(through_view.get(&base).unwrap()), tolerance);
            if let Some(learned) = &learned {
                assert_close(&why, &gradient(&output, learned)?, &cells(layer.gradients()[0]), tolerance);
            }
        }
    }
    Ok(())
}

#[test]
fn results_and_gradients_match_candles_own() -> Result<()> {
    let input = Var::from_tensor(&random(&SHAPE, 0))?;
    for (kernel, stride) in [(2, 2), (3, 1), (3, 2)] {
        let window = Window::sliding([kernel]).stride([stride]);
        let maxima = pool(&input, &Pool::max(window.clone()).axes([2, 3]))?;
        assert_close("max", &maxima, &values(&input.max_pool2d_with_stride(kernel, stride)?), 0.0);
        let (means, want) =
            (pool(&input, &Pool::mean(window).axes([2, 3]))?, input.avg_pool2d_with_stride(kernel, stride)?);
        assert_close("mean", &means, &values(&want), 1e-12);
        if kernel == stride {
            assert_close("gradient", &gradient(&means, &input)?, &values(&gradient(&want, &input)?), 1e-12);
        }
    }
    Ok(())
}

#[test]
fn a_branching_network_with_unpooling_passes_finite_differences() -> Result<()> {
    let network = |base: &Tensor| {
        let (input, window) = (base.permute((0, 3, 1, 2))?, Window::sliding([2, 2]));
        let (peaks, indices) = pool_with_indices(&input, &Pool::max(window.clone()).axes([2, 3]), Operands::new())?;
        let sparse = unpool(&peaks.sqr()?, &Unpool::new(window).axes([2, 3]), &indices)?;
        pool(&(sparse + input)?, &Pool::lp(stem()).axes([2, 3]))
    };
    let base = Var::from_tensor(&random(&[1, 4, 6, 2], 0))?;
    let moved = |cell: usize, by: f64| {
        let mut cells = values(&base);
        cells[cell] += by;
        loss(&network(&Tensor::from_vec(cells, base.shape(), &Device::Cpu)?)?)?.to_scalar::<f64>()
    };
    let slope = |cell| Ok((moved(cell, 1e-6)? - moved(cell, -1e-6)?) / 2e-6);
    let want: Vec<f64> = (0..base.elem_count()).map(slope).collect::<Result<_>>()?;
    assert_close("network", &gradient(&network(&base)?, &base)?, &want, 1e-6);
    Ok(())
}

#[test]
fn indices_are_logical_in_every_view() -> Result<()> {
    let (maximum, back) = (Pool::max(stem()).axes([2, 3]), Unpool::new(stem()).axes([2, 3]).output_size([6, 4]));
    for (name, shape, view) in VIEWS {
        let input = view(&random(shape, 0))?;
        let (peaks, indices) = pool_with_indices(&input, &maximum, Operands::new())?;
        let named =
            |from: &Tensor| from.flatten_from(2)?.contiguous()?.gather(&indices.flatten_from(2)?.contiguous()?, 2);
        assert_close(name, &peaks, &values(&named(&input)?), 0.0);
        let sparse = unpool(&peaks, &back, &indices.contiguous()?.to_dtype(DType::U32)?)?;
        assert_close(name, &peaks, &values(&named(&sparse)?), 0.0);
    }
    Ok(())
}

#[test]
fn channels_last_stays_channels_last() -> Result<()> {
    let output = pool(&random(&[2, 6, 4, 3], 0).permute((0, 3, 1, 2))?, &Pool::max(stem()).axes([2, 3]))?;
    assert!(output.permute((0, 2, 3, 1))?.is_contiguous() && !output.track_op());
    Ok(())
}

#[test]
fn weights_learn_from_a_constant_input() -> Result<()> {
    let (input, weights) = (Tensor::new(&[3.0f32, 4.0], &Device::Cpu)?, Var::new(&[1.0f32, 1.0], &Device::Cpu)?);
    let gradients =
        pool_with(&input, &Pool::weighted(Window::sliding([2])), Operands::new().weights(&weights))?.backward()?;
    assert_eq!(values(gradients.get(&weights).unwrap()), [3.0, 4.0]);
    assert!(gradients.get(&input).is_none());
    Ok(())
}

#[test]
fn integers_and_empty_batches_are_pooled() -> Result<()> {
    for dtype in [DType::U8, DType::U32, DType::I16, DType::I32, DType::I64] {
        let means =
            pool(&Tensor::new(&[200u8, 101, 2, 4], &Device::Cpu)?.to_dtype(dtype)?, &Pool::mean(Window::sliding([2])))?;
        assert_eq!((means.dtype(), values(&means)), (dtype, vec![150.0, 3.0]));
    }
    assert_eq!(pool(&random(&[0, 3, 6, 4], 0), &Pool::max(stem()).axes([2, 3]))?.dims(), [0, 3, 3, 2]);
    Ok(())
}

#[test]
fn refusals_name_their_cause() -> Result<()> {
    let (row, pairs) = (random(&[4], 0), || Window::sliding([2]));
    let indices = |cells: &[i64]| Tensor::new(cells, &Device::Cpu).unwrap();
    let short = Tensor::from_storage(Storage::Cpu(CpuStorage::F32(vec![0.0; 3])), 4, BackpropOp::none(), false);
    for (result, cause) in [
        (pool(&row, &Pool::max(Window::sliding([5]))), "kernel_size 5"),
        (pool(&row, &Pool::weighted(pairs())), "needs weights"),
        (pool(&row.to_dtype(DType::F8E4M3)?, &Pool::max(pairs())), "cannot pool tensors of F8E4M3"),
        (pool(&row.to_dtype(DType::U8)?, &Pool::sum(pairs())), "uint64, which candle lacks"),
        (pool(&short, &Pool::max(pairs())), "its storage has 3"),
        (pool_with(&row, &Pool::weighted(pairs()), Operands::new().weights(&row)), "weights has shape [4]"),
        (pool_with(&row, &Pool::max(pairs()), Operands::new().weights(&row)), "of mean and weighted"),
        (pool_with(&row, &Pool::gem(pairs()), Operands::new().p(&row)), "p must be a single cell"),
        (pool_with(&row, &Pool::lp(pairs()), Operands::new().p(&indices(&[2]))), "only gem"),
        (pool_with_indices(&row, &Pool::mean(pairs()), Operands::new()).map(|both| both.0), "not of mean"),
        (unpool(&row, &Unpool::new(pairs()), &row), "indices must hold integers"),
        (unpool(&row, &Unpool::new(pairs()), &indices(&[0])), "indices has shape [1]"),
        (unpool(&row, &Unpool::new(pairs()), &indices(&[0, 1, 2, -1])), "indices holds -1"),
    ] {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(cause), "{message:?} lacks {cause:?}");
    }
    Ok(())
}

#[test]
fn a_mask_in_another_layout_and_a_mode() -> Result<()> {
    let x = Var::new(&[[1.0, 5.0, 7.0], [2.0, 4.0, 9.0]], &Device::Cpu)?;
    let mask = Tensor::new(&[[1i64, 0], [256, 1], [0, 1]], &Device::Cpu)?;
    let y = pool_with(&x.t()?, &Pool::mean(Window::global()).axes([0]), Operands::new().mask(&mask))?;
    assert_eq!(values(&y), [3.0, 6.5]);
    assert_eq!(values(y.sum_all()?.backward()?.get(&x).unwrap()), [0.5, 0.5, 0.0, 0.0, 0.5, 0.5]);
    assert_eq!(values(&pool(&mask, &Pool::mode(Window::global()).axes([0]))?), [0.0, 1.0]);
    Ok(())
}

#[test]
fn regions_have_their_gradients() -> candle_core::Result<()> {
    let x = Var::new(&[[[0.0f32, 10.0, 20.0, 30.0]]], &Device::Cpu)?;
    let boxes = Tensor::new(&[[0u32, 1, 3]], &Device::Cpu)?;
    for (regions, result, gradient) in [
        (ndpool::Regions::align([2]), vec![15.0, 25.0], [0.0, 0.5, 1.0, 0.5]),
        (ndpool::Regions::pool([1]), vec![30.0], [0.0, 0.0, 0.0, 1.0]),
    ] {
        let y = ndpool_candle::pool_regions(&x, &regions, &boxes)?;
        assert_eq!(y.flatten_all()?.to_vec1::<f32>()?, result);
        assert_eq!(y.sum_all()?.backward()?.get(&x).unwrap().flatten_all()?.to_vec1::<f32>()?, gradient);
    }
    Ok(())
}

#[test]
fn segments_and_their_gradient() -> Result<()> {
    let tokens = Var::new(&[1.0, 5.0, 4.0, 9.0, 2.0], &Device::Cpu)?;
    let means = Pool::mean(Window::offsets(2));
    let by =
        |offsets: [u32; 3]| pool_with(&tokens, &means, Operands::new().offsets(&Tensor::new(&offsets, &Device::Cpu)?));
    let y = by([0, 2, 4])?;
    assert_eq!(values(&y), [3.0, 6.5]);
    assert_eq!(values(y.sum_all()?.backward()?.get(&tokens).unwrap()), [0.5, 0.5, 0.5, 0.5, 0.0]);
    assert!(by([0, 2, 6]).unwrap_err().to_string().contains("offsets[2] is 6"));
    Ok(())
}
