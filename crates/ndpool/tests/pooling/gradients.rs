//! The float reductions, forward and backward: against their formulas, finite differences and the adjoint identity.

use crate::cases::{Case, Number, alone_and_in_a_team, close, compare, pick, with_many_workers};
use crate::forward::{Divisor, cases, shapes};
use crate::masks::Masking;
use crate::oracle::{self, Cell, Rule};
use crate::ranks::{METHODS, QUANTILES};
use fastrand::Rng;
use ndarray::{ArrayD, array};
use ndpool::{Gradients, Operands, Pool, QuantileMethod, Reduction, SimdLevel, Window, bf16, f16};

#[derive(Clone, Copy, Debug)]
enum Formula {
    Extreme(Reduction),
    Total(Divisor),
    Lp(f64),
    Gem(f64),
    Weighted { per_channel: bool },
    Expectation,
    Quantile(f64, QuantileMethod),
    Variance { root: bool, ddof: usize },
}

const EPS: f64 = 0.01;
const EMPTY: f64 = -3.0;

/// One window's result, and its derivative by each of its cells and by `p`.
fn derive(formula: Formula, x: &[f64], weights: &[f64], cells: &[Cell], padded: usize) -> (f64, Vec<f64>, f64) {
    let each = |function: &dyn Fn(f64) -> f64| cells.iter().map(|cell| function(x[cell.flat])).collect::<Vec<_>>();
    let sum = |function: &dyn Fn(f64) -> f64| each(function).iter().sum::<f64>();
    let only =
        |best: Cell, slope: f64| cells.iter().map(|cell| if cell.tap == best.tap { slope } else { 0.0 }).collect();
    match formula {
        Formula::Extreme(reduction) => {
            let best = oracle::best(x, cells, if reduction == Reduction::Max { f64::gt } else { f64::lt });
            (x[best.flat], only(best, 1.0), 0.0)
        }
        Formula::Total(divisor) => {
            let by = divisor.of(cells.len(), padded) as f64;
            (sum(&|x| x) / by, each(&|_| 1.0 / by), 0.0)
        }
        Formula::Lp(f64::INFINITY) => {
            let best = oracle::best(x, cells, |a, b| a.abs() > b.abs());
            (x[best.flat].abs(), only(best, if x[best.flat] == 0.0 { 0.0 } else { x[best.flat].signum() }), 0.0)
        }
        Formula::Lp(p) => {
            let y = sum(&|x| x.abs().powf(p)).powf(1.0 / p);
            (y, each(&|x| if x == 0.0 { 0.0 } else { x.signum() * (x.abs() / y).powf(p - 1.0) }), 0.0)
        }
        Formula::Gem(p) => {
            let n = cells.len() as f64;
            let y = (sum(&|x| x.max(EPS).powf(p)) / n).powf(1.0 / p);
            let by_p = y / p * sum(&|x| (x.max(EPS) / y).powf(p) * (x.max(EPS) / y).ln()) / n;
            (y, each(&|x| if x < EPS { 0.0 } else { (x / y).powf(p - 1.0) / n }), by_p)
        }
        Formula::Weighted { .. } => (
            cells.iter().map(|cell| weights[cell.tap] * x[cell.flat]).sum(),
            cells.iter().map(|cell| weights[cell.tap]).collect(),
            0.0,
        ),
        Formula::Quantile(q, method) => {
            let ([below, above], weight) = oracle::around(x, cells, q, method);
            let share = |cell: &Cell| {
                f64::from(cell.tap == below.tap) * (1.0 - weight) + f64::from(cell.tap == above.tap) * weight
            };
            let y = if weight == 0.0 { x[below.flat] } else { x[below.flat] * (1.0 - weight) + x[above.flat] * weight };
            (y, cells.iter().map(share).collect(), 0.0)
        }
        Formula::Variance { root, ddof } => {
            let (deviation, mean) = (oracle::deviation(&each(&|x| x), ddof), sum(&|x| x) / cells.len() as f64);
            let factor = if root { 1.0 / deviation } else { 2.0 } / (cells.len() - ddof) as f64;
            let slopes = each(&|x| if deviation == 0.0 { 0.0 } else { factor * (x - mean) });
            (if root { deviation } else { deviation * deviation }, slopes, 0.0)
        }
        Formula::Expectation => {
            let total = sum(&|x| x.max(0.0));
            let y = if total > 0.0 { sum(&|x| x.max(0.0).powi(2)) / total } else { 0.0 };
            (y, each(&|x| if x > 0.0 { (2.0 * x - y) / total } else { 0.0 }), 0.0)
        }
    }
}

/// A sum, and the size that its error is judged against.
#[derive(Clone, Copy, Debug, Default)]
struct Sum(f64, f64);

impl Sum {
    fn add(&mut self, term: f64, size: f64) {
        *self = Self(self.0 + term, self.1 + size.abs());
    }

    fn agrees<T: Number>(&self, got: &T) -> bool {
        let accumulator = if T::EPSILON == f64::EPSILON { 1e-11 } else { 1e-5 };
        close(got.real(), self.0, accumulator * self.1 + T::EPSILON * (self.0.abs() / 2.0 + 1e-4))
            || *got == T::of(self.0)
    }
}

struct Setup<'a> {
    case: &'a Case,
    formula: Formula,
    weights_shape: Vec<usize>,
    /// The row-major stride and the length of the channels, if they have weights of their own.
    channels: (usize, usize),
    masking: Masking,
}

impl<'a> Setup<'a> {
    fn random(case: &'a Case, rng: &mut Rng) -> Self {
        let kernel = |rule: &Rule| if let Rule::Sliding { k, .. } = rule { Some(*k as usize) } else { None };
        let mut weights_shape: Vec<usize> = case.rules.iter().filter_map(kernel).collect();
        let channel_axis = case.rules.iter().rposition(|rule| matches!(rule, Rule::Keep)).filter(|_| rng.bool());
        let (p, gem) =
            (pick(rng, &[0.5, 1.0, 2.0, 2.0, 3.0, 4.7, 24.0, f64::INFINITY]), pick(rng, &[1.0, 2.5, 3.0, 17.0]));
        let masking = Masking::sometimes(case, rng);
        let formula = match rng.u8(..11) {
            0 | 1 => Formula::Extreme(pick(rng, &[Reduction::Max, Reduction::Min])),
            2 | 3 if !weights_shape.is_empty() && case.filter.footprint.is_none() => {
                Formula::Weighted { per_channel: channel_axis.is_some() }
            }
            4 => Formula::Lp(p),
            5 => Formula::Gem(gem),
            6 => Formula::Expectation,
            7 => Formula::Quantile(pick(rng, &QUANTILES), pick(rng, &METHODS)),
            8 => Formula::Variance { root: rng.bool(), ddof: usize::from(masking.min_count > 1) },
            _ => Formula::Total(pick(rng, &[Divisor::None, Divisor::Real, Divisor::Padded, Divisor::Fixed(-3)])),
        };
        let channels = channel_axis.map_or((1, 1), |axis| (case.shape[axis + 1..].iter().product(), case.shape[axis]));
        if let Formula::Weighted { per_channel: true } = formula {
            weights_shape.insert(0, channels.1);
        }
        Self { case, formula, weights_shape, channels, masking }
    }

    fn is_weighted(&self) -> bool {
        matches!(self.formula, Formula::Weighted { .. })
    }

    fn pool(&self) -> Pool {
        self.masking
            .apply(match self.formula {
                Formula::Extreme(reduction) => self.case.pool(reduction),
                Formula::Total(divisor) => divisor.pool(self.case),
                Formula::Lp(p) => self.case.pool(Reduction::Lp).p(p),
                Formula::Gem(p) => self.case.pool(Reduction::Gem).p(p).eps(EPS),
                Formula::Weighted { .. } => self.case.pool(Reduction::Weighted),
                Formula::Expectation => self.case.pool(Reduction::Stochastic),
                Formula::Variance { root, ddof } => {
                    self.case.pool(if root { Reduction::Std } else { Reduction::Var }).ddof(ddof)
                }
                Formula::Quantile(q, method) => self.case.pool(Reduction::Quantile).q(q).method(method),
            })
            .empty(EMPTY)
    }

    fn weights<T: Number>(&self, rng: &mut Rng) -> ArrayD<T> {
        random(if self.is_weighted() { &self.weights_shape } else { &[] }, rng)
    }

    fn operands<'b, T: Number>(&'b self, x: &'b ArrayD<T>, weights: &'b ArrayD<T>) -> Operands<'b, ArrayD<T>> {
        if self.is_weighted() { self.masking.operands(x).weights(weights) } else { self.masking.operands(x) }
    }

    fn both_ways<T: Number>(
        &self,
        pool: &Pool,
        x: &ArrayD<T>,
        weights: &ArrayD<T>,
        dy: &ArrayD<T>,
    ) -> (ArrayD<T>, Gradients<ArrayD<T>>) {
        let (y, saved) = pool.forward_saving(self.operands(x, weights)).unwrap();
        (y, saved.backward(dy).unwrap())
    }

    fn upstream<T: Number>(&self, rng: &mut Rng) -> ArrayD<T> {
        random(self.case.oracle(|_, _| ()).shape(), rng)
    }
}

fn random<T: Number>(shape: &[usize], rng: &mut Rng) -> ArrayD<T> {
    ArrayD::from_shape_simple_fn(shape, || T::random(rng))
}

pub fn check<T: Number>(case: &Case, rng: &mut Rng) {
    check_setup::<T>(&Setup::random(case, rng), rng);
}

fn check_setup<T: Number>(setup: &Setup<'_>, rng: &mut Rng) {
    let case = setup.case;
    let mut cells = case.cells::<T>(rng);
    setup.masking.spoil(&mut cells, rng);
    if !matches!(setup.formula, Formula::Extreme(_) | Formula::Quantile(..)) {
        // The formulas above need ordinary values. Cells that count in no window keep theirs, which must do no harm.
        let drawn = cells.clone();
        case.oracle(|all, _| {
            for Cell { flat, .. } in setup.masking.real(&drawn, all).unwrap_or_default() {
                cells[flat] = if drawn[flat].real().abs() <= 2.0 { drawn[flat] } else { T::of(0.0) };
            }
        });
    }
    let (weights, dy) = (setup.weights::<T>(rng), setup.upstream::<T>(rng));
    let (x, w): (Vec<f64>, Vec<f64>) =
        (cells.iter().map(|cell| cell.real()).collect(), weights.iter().map(|w| w.real()).collect());

    let (mut dx, mut dw, mut dp) = (vec![Sum::default(); x.len()], vec![Sum::default(); w.len()], Sum::default());
    let mut upstream = dy.iter().map(|dy| dy.real());
    let y = case.oracle(|all, padded| {
        let (dy, Some(window)) = (upstream.next().unwrap(), setup.masking.real(&x, all)) else {
            return Sum(EMPTY, 0.0);
        };
        let (window, padded) = (&window[..], padded - (all.len() - window.len()));
        let own = if setup.is_weighted() {
            window[0].flat / setup.channels.0 % setup.channels.1 * (w.len() / setup.channels.1)
        } else {
            0
        };
        let (y, slopes, by_p) = derive(setup.formula, &x, &w[own..], window, padded);
        let mut size = y.abs();
        // The size of terms that cancel in a slope.
        let magnitudes = window.iter().map(|cell| x[cell.flat].abs());
        let cancelling = match setup.formula {
            Formula::Expectation => y / window.iter().map(|cell| x[cell.flat].max(1e-9)).sum::<f64>(),
            Formula::Variance { root, .. } => {
                magnitudes.fold(0.0, f64::max) / window.len() as f64 / if root && y > 0.0 { y } else { 1.0 }
            }
            _ => 0.0,
        };
        for (cell, slope) in window.iter().zip(slopes) {
            dx[cell.flat].add(dy * slope, dy * (slope.abs() + cancelling) * 4.0);
            size += if slope == 0.0 { 0.0 } else { (slope * x[cell.flat]).abs() };
            if setup.is_weighted() {
                dw[own + cell.tap].add(dy * x[cell.flat], dy * x[cell.flat]);
            }
        }
        dp.add(dy * by_p, dy * y);
        Sum(y, size)
    });
    let (y, dx, dw) = (
        y,
        ArrayD::from_shape_vec(&case.shape[..], dx[..case.size()].into()).unwrap(),
        ArrayD::from_shape_vec(weights.shape(), dw).unwrap(),
    );

    let x = case.array(&cells);
    for level in SimdLevel::supported() {
        let (pool, context) = (setup.pool().simd_level(level), |what| (what, case, setup.formula, level, T::DTYPE));
        let (got, gradients) = setup.both_ways(&pool, &x, &weights, &dy);
        let agrees = |got: &T, want: &Sum| want.agrees(got);
        compare(&got, &y, &context("saving"), agrees);
        compare(&pool.forward(setup.operands(&x, &weights)).unwrap(), &y, &context("forward"), agrees);
        compare(&gradients.input, &dx, &context("input"), agrees);
        assert_eq!(
            (gradients.weights.is_some(), gradients.p.is_some()),
            (setup.is_weighted(), matches!(setup.formula, Formula::Gem(_)))
        );
        gradients.weights.inspect(|got| compare(got, &dw, &context("weights"), agrees));
        gradients.p.inspect(|&got| assert!(dp.agrees(&T::of(got)), "{got} is not {dp:?}: {:?}", context("p")));
    }
}

#[test]
fn random_f32() {
    cases(21, 1500).for_each(|(case, mut rng)| check::<f32>(&case, &mut rng));
}

#[test]
fn random_f64() {
    cases(22, 700).for_each(|(case, mut rng)| check::<f64>(&case, &mut rng));
}

#[test]
fn random_half_floats() {
    cases(23, 250).for_each(|(case, mut rng)| check::<f16>(&case, &mut rng));
    cases(24, 250).for_each(|(case, mut rng)| check::<bf16>(&case, &mut rng));
}

#[test]
fn every_loop_shape() {
    let rng = &mut Rng::with_seed(0);
    shapes().iter().for_each(|(_, case)| (0..12).for_each(|_| check::<f32>(case, rng)));
}

/// With many channels they are converted in registers.
#[test]
fn means_of_half_floats_with_channels_last() {
    for (mut case, mut rng) in cases(25, 300).filter(|(case, _)| case.shape.iter().product::<usize>() <= 200) {
        case.order.push(case.shape.len());
        case.shape.push(pick(&mut rng, &[16, 17, 70, 515]));
        case.rules.push(Rule::Keep);
        case.steps.push(1);
        let formula =
            Formula::Total(pick(&mut rng, &[Divisor::None, Divisor::Real, Divisor::Padded, Divisor::Fixed(-3)]));
        let setup = Setup { formula, ..Setup::random(&case, &mut rng) };
        if rng.bool() { check_setup::<f16>(&setup, &mut rng) } else { check_setup::<bf16>(&setup, &mut rng) }
    }
}

/// They go an axis at a time, and must agree on ties and NaNs all the same, in any order of the axes in memory.
#[test]
fn extremes_of_large_overlapping_windows() {
    for seed in 0..150 {
        let rng = &mut Rng::with_seed(seed);
        let dims = rng.usize(2..=3);
        let (mut shape, mut rules) = (vec![pick(rng, &[1, 5, 70])], vec![Rule::Keep]);
        for _ in 0..dims {
            let k = if dims == 2 { pick(rng, &[1, 4, 5, 7, 9, 15]) } else { pick(rng, &[1, 3, 3, 5]) };
            let (s, d) = (pick(rng, &[1, 1, 2]), pick(rng, &[1, 1, 1, 2]));
            shape.push(rng.usize(0..if dims == 2 { 20 } else { 5 }) + (k * d) as usize);
            rules.push(Rule::Sliding { k, s, d, before: rng.i64(0..k), after: rng.i64(0..k), ceil: false });
        }
        let mut case = Case::dense(&shape, &rules);
        rng.shuffle(&mut case.order);
        let formula = Formula::Extreme(pick(rng, &[Reduction::Max, Reduction::Min]));
        let setup = Setup { formula, ..Setup::random(&case, rng) };
        if seed % 3 == 0 { check_setup::<f64>(&setup, rng) } else { check_setup::<f32>(&setup, rng) }
    }
}

fn dot(a: &ArrayD<f64>, b: &ArrayD<f64>) -> f64 {
    (a * b).sum()
}

#[test]
fn finite_differences_and_the_adjoint_identity() {
    for seed in 0..600 {
        let rng = &mut Rng::with_seed(seed);
        let case = Case::random(rng, 300);
        let setup = Setup::random(&case, rng);
        // Away from the kink at 0, where some slopes are too steep for a difference to follow.
        let x = random::<f64>(&case.shape, rng).mapv(|x| x + 0.1f64.copysign(x));
        let (weights, dy) = (setup.weights::<f64>(rng), setup.upstream::<f64>(rng));
        let (y, gradients) = setup.both_ways(&setup.pool(), &x, &weights, &dy);
        let context = (&case, setup.formula);

        let (along_x, along_weights) = (random::<f64>(x.shape(), rng), random::<f64>(weights.shape(), rng));
        let loss = |step: f64| {
            let pool = if let Formula::Gem(p) = setup.formula { setup.pool().p(p + step) } else { setup.pool() };
            dot(
                &pool.forward(setup.operands(&(&x + &along_x * step), &(&weights + &along_weights * step))).unwrap(),
                &dy,
            )
        };
        let slope = dot(&gradients.input, &along_x)
            + gradients.weights.as_ref().map_or(0.0, |dw| dot(dw, &along_weights))
            + gradients.p.unwrap_or(0.0);
        let (difference, size) = ((loss(1e-7) - loss(-1e-7)) / 2e-7, 1.0 + dot(&y.abs(), &dy.abs()));
        assert!(close(slope, difference, 1e-6 * size), "{slope} is not {difference}: {context:?}");

        if matches!(setup.formula, Formula::Total(_) | Formula::Weighted { .. }) {
            let y = y.mapv(|y| if y == EMPTY { 0.0 } else { y });
            assert!(close(dot(&y, &dy), dot(&x, &gradients.input), 1e-12 * size), "{context:?}");
        }
    }
}

#[test]
fn gradients_have_the_same_bits_on_any_number_of_threads() {
    with_many_workers(|| {
        for seed in 0..40 {
            let rng = &mut Rng::with_seed(seed);
            let case = Case::random(rng, 400_000);
            let setup = Setup::random(&case, rng);
            let (x, weights, dy) = (random::<f32>(&case.shape, rng), setup.weights(rng), setup.upstream(rng));
            let [one, several] = alone_and_in_a_team(|| setup.both_ways(&setup.pool(), &x, &weights, &dy).1);
            compare(&one.input, &several.input, &case, |a, b| a.to_bits() == b.to_bits());
            assert!(one.weights == several.weights && one.p == several.p, "{case:?}");
        }
    });
}

#[test]
fn a_cell_in_no_window_has_no_gradient() {
    let pair = || Window::sliding([2]);
    let powers = [1.0, 2.0, 2.5, 40.0].into_iter().flat_map(|p| [Pool::lp(pair()).p(p), Pool::gem(pair()).p(p)]);
    for pool in powers.chain([Pool::stochastic(pair()), Pool::stochastic(pair()).training(true)]) {
        for last in [20.0, f32::NAN, f32::INFINITY, f32::MAX, 1e-45] {
            let x = array![1.0, 2.0, last];
            let dx = pool.forward_saving(&x).unwrap().1.backward(&array![1.0]).unwrap().input;
            assert!(dx[0] + dx[1] > 0.0 && dx[2] == 0.0, "{pool:?} of {x} has the gradient {dx}");
        }
    }
}

#[test]
fn powers_are_right_far_from_one() {
    fn check<T: Number>(size: f64) {
        let (x, y_size) = (array![T::of(size), T::of(size), T::of(0.0), T::of(1.0)], T::of(size).real());
        let pairs = || Window::sliding([2]);
        for (pool, y, slope) in [
            (Pool::lp(pairs()), 2f64.sqrt(), 0.5f64.sqrt()),
            (Pool::lp(pairs()).p(7.5), 2f64.powf(1.0 / 7.5), 0.5f64.powf(6.5 / 7.5)),
            (Pool::gem(pairs()).eps(0.0), 1.0, 0.5),
            (Pool::stochastic(pairs()), 1.0, 0.5),
        ] {
            let (got, saved) = pool.forward_saving(&x).unwrap();
            let gradient = saved.backward(&array![T::of(1.0), T::of(1.0)]).unwrap().input;
            assert!(close(got[0].real() / y_size, y, 8.0 * T::EPSILON), "{pool:?} of {size} is {got:?}");
            assert!(close(gradient[0].real(), slope, 64.0 * T::EPSILON), "{pool:?} of {size} has {gradient:?}");
            assert_eq!(gradient[2].real(), 0.0);
        }
    }
    [1e30, 1e-30, 1e38, 2e-38].into_iter().for_each(check::<f32>);
    [1e300, 1e-300, 1e170, 1e-170].into_iter().for_each(check::<f64>);
}

#[test]
fn nans_and_infinities_stay_in_their_windows() {
    let x = array![f32::NAN, 1.0, f32::INFINITY, 1.0, f32::INFINITY, f32::NAN, 0.0, 0.0, 0.0, 2.0];
    let pairs = || Window::sliding([2]);
    for (pool, last) in [
        (Pool::lp(pairs()), 2.0),
        (Pool::lp(pairs()).p(2.5), 2.0),
        (Pool::lp(pairs()).p(f64::INFINITY), 2.0),
        (Pool::gem(pairs()).p(1.0).eps(0.0), 1.0),
        (Pool::stochastic(pairs()), 2.0),
        (Pool::stochastic(pairs()).training(true), 2.0),
    ] {
        let want = array![f64::NAN, f64::INFINITY, f64::NAN, 0.0, last].into_dyn();
        compare(&pool.forward(&x).unwrap().into_dyn(), &want, &pool, |got, &want| close(got.real(), want, 1e-6));
    }
}
