//! Inputs, operators and finite differences.

use fastrand::Rng;
use ndpool::{Bins, Padding, Pool, Window};
use ndpool_nn::{DType, Operands, Tensor};

/// A shape with three channels and its pooled axes, as NCHW and as NHWC.
pub const LAYOUTS: [([usize; 4], [isize; 2]); 2] = [([2, 3, 6, 5], [2, 3]), ([2, 6, 5, 3], [1, 2])];

/// Cells in `-1..3` that are apart from each other and from 0, so that a small step crosses no kink.
pub fn random(shape: &[usize], seed: u64) -> Tensor {
    let len: usize = shape.iter().product();
    let mut cells: Vec<f64> = (0..len).map(|cell| (cell as f64 + 0.3) / len as f64 * 4.0 - 1.0).collect();
    Rng::with_seed(seed).shuffle(&mut cells);
    Tensor::from_vec(cells, shape).unwrap()
}

pub fn values(tensor: &Tensor) -> Vec<f64> {
    tensor.to_dtype(DType::F64).unwrap().cells().unwrap().into_owned()
}

pub fn dot(first: &Tensor, second: &Tensor) -> f64 {
    values(&first.mul(second).unwrap()).iter().sum()
}

#[track_caller]
pub fn assert_close(why: &str, got: &Tensor, want: &Tensor, tolerance: f64) {
    assert_eq!(got.shape(), want.shape(), "{why}");
    for (cell, (got, want)) in values(got).into_iter().zip(values(want)).enumerate() {
        assert!((got - want).abs() <= tolerance * (1.0 + want.abs()), "{why}: cell {cell} is {got}, not {want}");
    }
}

/// The gradient of `loss` at a tensor, by central differences.
pub fn finite_differences(at: &Tensor, loss: impl Fn(Tensor) -> f64) -> Tensor {
    const STEP: f64 = 1e-6;
    let moved = |cell: usize, by: f64| {
        let mut cells = values(at);
        cells[cell] += by;
        loss(Tensor::from_vec(cells, at.shape()).unwrap())
    };
    let slopes = (0..at.len()).map(|cell| (moved(cell, STEP) - moved(cell, -STEP)) / (2.0 * STEP));
    Tensor::from_vec(slopes.collect(), at.shape()).unwrap()
}

/// An operator, and what it needs beside its input.
pub struct Case {
    pub why: String,
    pub shape: [usize; 4],
    pub pool: Pool,
    pub needs: Needs,
}

pub enum Needs {
    Nothing,
    Weights(Tensor),
    P(Tensor),
    Seed,
}

impl Case {
    pub fn parameter(&self) -> Option<&Tensor> {
        match &self.needs {
            Needs::Weights(parameter) | Needs::P(parameter) => Some(parameter),
            _ => None,
        }
    }

    /// Its operands, with this in the place of its parameter.
    pub fn operands<T>(&self, parameter: Option<T>) -> Operands<T> {
        match self.needs {
            Needs::Nothing => Operands::new(),
            Needs::Weights(_) => Operands::new().weights(parameter.unwrap()),
            Needs::P(_) => Operands::new().p(parameter.unwrap()),
            Needs::Seed => Operands::new().seed(7),
        }
    }
}

/// Every reduction and every kind of window, in both layouts.
pub fn cases() -> impl Iterator<Item = Case> {
    LAYOUTS.into_iter().flat_map(|(shape, axes)| {
        let stem = || Window::sliding([3, 3]).stride([2, 2]).padding([1, 1]);
        let p = Tensor::from_vec(vec![2.5], &[1]).unwrap();
        [
            ("max", Pool::max(stem()), Needs::Nothing),
            ("dilated min", Pool::min(Window::sliding([2]).dilation([2]).ceil_mode(true)), Needs::Nothing),
            ("sum", Pool::sum(Window::sliding([2, 3]).stride([1]).padding(Padding::Same)), Needs::Nothing),
            ("mean", Pool::mean(stem()).count_include_pad(true), Needs::Nothing),
            ("lp", Pool::lp(stem()).p(3.0), Needs::Nothing),
            ("fixed gem", Pool::gem(stem()), Needs::Nothing),
            ("learned gem", Pool::gem(Window::global()), Needs::P(p)),
            ("shared weights", Pool::weighted(stem()), Needs::Weights(random(&[3, 3], 1))),
            ("weights per channel", Pool::weighted(stem()), Needs::Weights(random(&[3, 3, 3], 2))),
            ("stochastic", Pool::stochastic(stem()).training(true), Needs::Seed),
            ("adaptive", Pool::mean(Window::adaptive([Some(4), None]).bins(Bins::Partition)), Needs::Nothing),
            ("fractional", Pool::max(Window::fractional([2], [4, 3])), Needs::Seed),
            ("pyramid", Pool::max(Window::spatial_pyramid([1, 2])), Needs::Nothing),
        ]
        .map(|(name, pool, needs)| Case {
            why: format!("{name} over {axes:?}"),
            shape,
            pool: pool.axes(axes),
            needs,
        })
    })
}
