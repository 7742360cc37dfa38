//! The weights of taps and of cells, and counts, against their formulas: forward in every type, and backward in floats.

use crate::cases::{Case, Number, alone_and_in_a_team, close, compare, pick, with_many_workers};
use crate::filters::filters;
use crate::forward::{cases, window};
use crate::masks::Masking;
use crate::oracle::{Cell, Rule};
use fastrand::Rng;
use ndarray::{Array1, Array2, ArrayD, array};
use ndpool::{
    Args, BackwardArgs, Bins, Error, Layout, Operands, Padding, Pool, Pyramid, Reduction, Scratch, SimdLevel, Window,
    bf16, f16,
};

const EMPTY: f64 = 7.0;

#[derive(Debug)]
enum Taps {
    Plain,
    /// With the row-major stride of the channels, if each has its own.
    Dense(ArrayD<f64>, Option<usize>),
    Separable(Vec<Vec<f64>>),
}

struct Setup<'a> {
    case: &'a Case,
    reduction: Reduction,
    taps: Taps,
    cell_weights: Option<ArrayD<f32>>,
    /// For each cell, row-major: its weight, and which of the given ones that is.
    of_cells: Vec<(f64, usize)>,
    masking: Masking,
}

/// A sum, and the size that its error is judged against.
#[derive(Clone, Copy, Debug, Default)]
struct Sum(f64, f64);

impl Sum {
    fn add(&mut self, term: f64, size: f64) {
        *self = Self(self.0 + term, self.1 + size.abs());
    }

    fn agrees<T: Number>(&self, got: &T) -> bool {
        let slack = if T::EPSILON == 0.0 {
            0.51
        } else {
            self.1 * if T::EPSILON == f64::EPSILON { 1e-12 } else { 1e-5 } + T::EPSILON * (self.0.abs() / 2.0 + 1e-4)
        };
        close(got.real(), self.0, slack) || (T::EPSILON > 0.0 && *got == T::of(self.0))
    }
}

/// What the formulas give. Gradients are row-major.
struct Wanted {
    result: ArrayD<Sum>,
    input: Vec<Sum>,
    taps: Vec<Sum>,
    cell_weights: Vec<Sum>,
    some_is_empty: bool,
}

impl<'a> Setup<'a> {
    fn random(case: &'a Case, rng: &mut Rng, must_separate: bool) -> Self {
        use Reduction::*;
        let side = |rule: &Rule| if let Rule::Sliding { k, .. } = rule { Some(*k as usize) } else { None };
        let kernel: Vec<usize> = case.rules.iter().filter_map(side).collect();
        let can_weigh_taps = !kernel.is_empty() && case.filter.footprint.is_none();
        let weighs_taps = can_weigh_taps && (must_separate || rng.u8(..4) > 0);
        let reduction =
            pick::<Reduction>(rng, if weighs_taps { &[Weighted, Mean, Mean] } else { &[Sum, Mean, Var, Std, Count] });
        let zeros = pick(rng, &[0.0, 0.0, 0.1, 0.6]);
        let least = if reduction == Weighted { -16 } else { 1 };
        let weight = |rng: &mut Rng| if rng.f64() < zeros { 0.0 } else { f64::from(rng.i32(least..16)) / 8.0 };
        let channels = case.rules.iter().rposition(|rule| matches!(rule, Rule::Keep)).filter(|_| rng.bool());
        let taps = match (weighs_taps, must_separate || rng.u8(..3) > 0) {
            (false, _) => Taps::Plain,
            (_, true) => {
                let list = |&side: &usize| {
                    let mut list: Vec<f64> = (0..side).map(|_| weight(rng)).collect();
                    // Halves that mirror each other have a loop of their own.
                    let sign = pick(rng, &[0.0, 1.0, 1.0, if least < 0 { -1.0 } else { 1.0 }]);
                    (0..side / 2).filter(|_| sign != 0.0).for_each(|tap| list[side - 1 - tap] = sign * list[tap]);
                    list
                };
                Taps::Separable(kernel.iter().map(list).collect())
            }
            _ => {
                let shape: Vec<usize> = channels.map(|axis| case.shape[axis]).into_iter().chain(kernel).collect();
                let stride = channels.map(|axis| case.shape[axis + 1..].iter().product());
                Taps::Dense(ArrayD::from_shape_simple_fn(shape, || weight(rng)), stride)
            }
        };
        let weighs_cells = !matches!(reduction, Weighted | Count) && (!weighs_taps || rng.u8(..3) == 0);
        let shape: Vec<usize> = case.shape.iter().map(|&len| if rng.u8(..3) == 0 { 1 } else { len }).collect();
        let mut places = 0..;
        let given = ArrayD::from_shape_simple_fn(shape, || {
            (if weighs_cells { weight(rng) } else { 1.0 }, places.next().unwrap())
        });
        let of_cells = given.broadcast(&case.shape[..]).unwrap().iter().copied().collect();
        let cell_weights = weighs_cells.then(|| given.mapv(|(weight, _)| weight as f32));
        Self { case, reduction, taps, cell_weights, of_cells, masking: Masking::sometimes(case, rng) }
    }

    fn operands<'b, T: Number>(&'b self, x: &'b ArrayD<T>) -> Operands<'b, ArrayD<T>> {
        let operands = self.cell_weights.iter().fold(self.masking.operands(x), Operands::cell_weights);
        match &self.taps {
            Taps::Plain => operands,
            Taps::Dense(weights, _) => operands.weights(weights),
            Taps::Separable(lists) => operands.axis_weights(lists),
        }
    }

    /// The given weights whose product is that of a cell's tap, each with its place among them all.
    fn factors(&self, cell: &Cell) -> Vec<(f64, usize)> {
        match &self.taps {
            Taps::Plain => Vec::new(),
            Taps::Dense(weights, stride) => {
                let channels = weights.shape()[0];
                let first = stride.map_or(0, |stride| cell.flat / stride % channels * (weights.len() / channels));
                vec![(weights.as_slice().unwrap()[first + cell.tap], first + cell.tap)]
            }
            Taps::Separable(lists) => {
                let (mut tap, mut first) = (cell.tap, lists.concat().len());
                let factor = |list: &Vec<f64>| {
                    let own = tap % list.len();
                    (tap, first) = (tap / list.len(), first - list.len());
                    (list[own], first + own)
                };
                lists.iter().rev().map(factor).collect()
            }
        }
    }

    fn tap_weights(&self) -> usize {
        match &self.taps {
            Taps::Plain => 0,
            Taps::Dense(weights, _) => weights.len(),
            Taps::Separable(lists) => lists.concat().len(),
        }
    }

    /// Ordinary values, but for those that must do no harm.
    fn cells<T: Number>(&self, rng: &mut Rng) -> Vec<T> {
        let mut cells = self.case.cells::<T>(rng);
        for (cell, &(weight, _)) in cells.iter_mut().zip(&self.of_cells) {
            let ordinary = T::random(rng);
            let ordinary =
                if size_of::<T>() == 8 && T::EPSILON == 0.0 { T::of(ordinary.real() / 2e7) } else { ordinary };
            *cell = if weight == 0.0 { T::of(pick(rng, &[f64::NAN, f64::INFINITY, 1.0])) } else { ordinary };
        }
        self.masking.spoil(&mut cells, rng);
        cells
    }

    fn wanted(&self, x: &[f64], mut upstream: impl Iterator<Item = f64>) -> Wanted {
        let Self { reduction, .. } = *self;
        let (mut input, mut taps) = (vec![Sum::default(); x.len()], vec![Sum::default(); self.tap_weights()]);
        let mut cell_weights = vec![Sum::default(); self.cell_weights.as_ref().map_or(0, ArrayD::len)];
        let mut some_is_empty = false;
        let of_cell = |cell: &Cell| self.of_cells.get(cell.flat).map_or(1.0, |own| own.0);
        let of_tap = |cell: &Cell| self.factors(cell).iter().map(|own| own.0).product::<f64>();
        let result = self.case.oracle(|all, _| {
            let dy = upstream.next().unwrap();
            let valid: Vec<Cell> =
                all.iter().copied().filter(|cell| of_cell(cell) != 0.0 && self.masking.keeps(x, cell)).collect();
            if reduction == Reduction::Count {
                return Sum(valid.len() as f64, 0.0);
            }
            let real = valid.iter().filter(|cell| reduction != Reduction::Mean || of_tap(cell) != 0.0);
            if real.count() < self.masking.min_count {
                some_is_empty = true;
                return Sum(EMPTY, 0.0);
            }
            let weighted: Vec<(f64, f64)> =
                valid.iter().map(|cell| (of_tap(cell) * of_cell(cell), x[cell.flat])).collect();
            let sum = |term: &dyn Fn(f64) -> f64| weighted.iter().map(|&(weight, x)| weight * term(x)).sum::<f64>();
            let largest = weighted.iter().fold(0.0, |largest, (_, x)| x.abs().max(largest));
            let total = sum(&|_| 1.0);
            let mean = weighted[0].1 + sum(&|x| x - weighted[0].1) / total;
            let variance = sum(&|x| (x - mean).powi(2)) / total;
            let by_root = if variance > 0.0 { 0.5 / variance.sqrt() } else { 0.0 };
            // The result, and its slopes by a cell over its weight and by that weight, each with its size.
            let (y, by_cell, by_weight): (_, &dyn Fn(f64) -> Sum, &dyn Fn(f64) -> Sum) = match reduction {
                Reduction::Mean => (Sum(mean, largest), &|_| Sum(1.0 / total, 1.0 / total), &|x| {
                    Sum((x - mean) / total, largest / total)
                }),
                Reduction::Var | Reduction::Std => {
                    let (y, scale) = if reduction == Reduction::Var {
                        (Sum(variance, largest * largest), 1.0 / total)
                    } else {
                        (Sum(variance.sqrt(), largest), by_root / total)
                    };
                    (y, &move |x| Sum(2.0 * (x - mean) * scale, 8.0 * largest * scale), &move |x| {
                        Sum(((x - mean).powi(2) - variance) * scale, 8.0 * largest * largest * scale)
                    })
                }
                _ => (
                    Sum(sum(&|x| x), weighted.iter().map(|(weight, x)| (weight * x).abs()).sum()),
                    &|_| Sum(1.0, 1.0),
                    &|x| Sum(x, x),
                ),
            };
            for (cell, &(weight, x)) in valid.iter().zip(&weighted) {
                let add = |sum: &mut Sum, Sum(slope, size): Sum, factor: f64| {
                    sum.add(dy * slope * factor, dy * size * factor)
                };
                add(&mut input[cell.flat], by_cell(x), weight);
                let factors = self.factors(cell);
                for &(_, place) in &factors {
                    let others: f64 = factors.iter().filter(|own| own.1 != place).map(|own| own.0).product();
                    add(&mut taps[place], by_weight(x), others * of_cell(cell));
                }
                if let Some(sum) = self.of_cells.get(cell.flat).and_then(|own| cell_weights.get_mut(own.1)) {
                    add(sum, by_weight(x), of_tap(cell));
                }
            }
            y
        });
        input.truncate(self.case.size());
        Wanted { result, input, taps, cell_weights, some_is_empty }
    }

    fn check<T: Number>(&self, rng: &mut Rng) {
        let Self { case, reduction, .. } = *self;
        let cells = self.cells::<T>(rng);
        let dy = case.oracle(|_, _| if T::EPSILON > 0.0 { T::random(rng) } else { T::of(0.0) });
        let reals: Vec<f64> = cells.iter().map(|cell| cell.real()).collect();
        let wanted = self.wanted(&reals, dy.iter().map(|dy| dy.real()));
        let x = case.array(&cells);
        for level in SimdLevel::supported() {
            let pool = self.masking.apply(case.pool(reduction)).simd_level(level);
            let context =
                |what| (what, case, reduction, &self.taps, &self.cell_weights, &self.masking, level, T::DTYPE);
            let filled = pool.clone().empty(EMPTY as u8);
            match reduction {
                Reduction::Count => wanted.check_result::<i64>(pool.forward_as(self.operands(&x)), &context("count")),
                _ if T::EPSILON > 0.0 => {
                    let (y, saved) = filled.forward_saving(self.operands(&x)).unwrap();
                    wanted.check_result(Ok(y), &context("result"));
                    let got = saved.backward(&dy).unwrap();
                    let of_taps = got.weights.iter().chain(got.axis_weights.iter().flatten()).flatten();
                    check_all(got.input.iter(), &wanted.input, &context("input"));
                    check_all(of_taps, &wanted.taps, &context("taps"));
                    check_all(got.cell_weights.iter().flatten(), &wanted.cell_weights, &context("cells"));
                    if reduction != Reduction::Sum {
                        let nans = pool.forward(self.operands(&x)).unwrap();
                        compare(&nans, &wanted.result, &context("NaN"), |got, want| {
                            got.real().is_nan() == ((want.0, want.1) == (EMPTY, 0.0))
                        });
                    }
                }
                Reduction::Mean => {
                    wanted.check_result::<T::Mean>(filled.forward_as(self.operands(&x)), &context("mean"));
                    let is_refused = pool.forward_as::<T::Mean, _>(self.operands(&x)).is_err();
                    assert_eq!(is_refused, wanted.some_is_empty && T::Mean::EPSILON == 0.0, "{:?}", context("refusal"));
                }
                _ => wanted.check_result::<f64>(filled.forward_as(self.operands(&x)), &context("of integers")),
            }
        }
    }
}

impl Wanted {
    #[track_caller]
    fn check_result<U: Number>(&self, got: ndpool::Result<ArrayD<U>>, context: &dyn std::fmt::Debug) {
        let got = got.unwrap_or_else(|error| panic!("{error}: {context:?}"));
        compare(&got, &self.result, context, |got, want| want.agrees(got));
    }
}

#[track_caller]
fn check_all<'a, T: Number>(got: impl Iterator<Item = &'a T>, wanted: &[Sum], context: &dyn std::fmt::Debug) {
    let (got, wanted) = (Array1::from_iter(got).into_dyn(), Array1::from_iter(wanted).into_dyn());
    compare(&got, &wanted, context, |got, want| want.agrees(*got));
}

pub fn check<T: Number>(case: &Case, rng: &mut Rng) {
    Setup::random(case, rng, false).check::<T>(rng);
}

pub fn check_separable<T: Number>(case: &Case, rng: &mut Rng) {
    Setup::random(case, rng, true).check::<T>(rng);
}

const CHECKS: [fn(&Case, &mut Rng); 12] = [
    check::<f32>,
    check::<f32>,
    check::<f32>,
    check::<f64>,
    check::<f64>,
    check::<f16>,
    check::<bf16>,
    check::<u8>,
    check::<i16>,
    check::<u32>,
    check::<i64>,
    check::<bool>,
];

#[test]
fn random_cases() {
    let all = cases(91, 1000).chain(filters(92, 700)).filter(|(case, _)| case.size() < 25_000);
    all.for_each(|(case, mut rng)| pick(&mut rng, &CHECKS)(&case, &mut rng));
}

#[test]
fn long_kernels_on_many_tiles() {
    let rng = &mut Rng::with_seed(0);
    for (shape, rules) in [
        (vec![150, 300], vec![window(41, 1, 20), Rule::Keep]),
        (vec![130, 70], vec![window(101, 1, 50), Rule::Keep]),
        (vec![200, 330], vec![window(7, 1, 3), window(3, 2, 1)]),
        (vec![30_000], vec![window(35, 3, 17)]),
    ] {
        (0..3).for_each(|_| check_separable::<f32>(&Case::dense(&shape, &rules), rng));
    }
}

/// The oracle would take minutes over such windows, but weights may go an axis at a time.
#[test]
fn a_volume_goes_through_slabs_on_any_number_of_threads() {
    let rng = &mut Rng::with_seed(0);
    let x = ArrayD::from_shape_simple_fn(vec![40, 150, 160], || rng.f64());
    let bell: Vec<f64> = (0..31).map(|_| rng.f64()).collect();
    let window = |axes| Window::sliding(vec![31; axes]).stride([1]).padding(Padding::Same);
    let along = |x: ArrayD<f64>, axis| {
        Pool::mean(window(1)).axes([axis]).forward(Operands::new(&x).axis_weights([&bell])).unwrap()
    };
    let want = (0..3).fold(x.clone(), along);
    with_many_workers(|| {
        let [one, several] =
            alone_and_in_a_team(|| Pool::mean(window(3)).forward(Operands::new(&x).axis_weights([&bell; 3])).unwrap());
        compare(&one, &several, &"threads", |a, b| a.to_bits() == b.to_bits());
        compare(&one, &want, &"slabs", |got, want| close(*got, *want, 1e-13));
    });
    assert!(ndpool::raw::explain_kept_plans().matches("Slabs").count() > 1);
}

fn blur() -> Pool {
    Pool::mean(Window::sliding([3]).stride([1]).padding(Padding::Same))
}

#[test]
fn a_tap_of_weight_zero_hides_its_cell_from_a_mean_only() {
    let (x, ring) = (array![1.0, f64::NAN, 3.0], array![1.0, 0.0, 1.0]);
    let weighted = Pool::weighted(Window::sliding([3]));
    for operands in
        [&|| Operands::new(&x).axis_weights([ring.to_vec()]), &(|| Operands::new(&x).weights(&ring)) as &dyn Fn() -> _]
    {
        assert_eq!(blur().forward(operands()).unwrap()[1], 2.0);
        assert!(weighted.forward(operands()).unwrap()[0].is_nan());
    }
}

#[test]
fn only_the_ratios_of_a_mean_s_weights_matter() {
    let x = array![1e-20f32, 4e-20, 1e30, 1e30];
    for scale in [1e-60, 1e-30, 1e30, 1e60] {
        let (pairs, weights) = (Pool::mean(Window::sliding([2])), array![2.0, 1.0, 2.0, 1.0] * scale);
        for operands in
            [Operands::new(&x).axis_weights([[2.0 * scale, scale]]), Operands::new(&x).cell_weights(&weights)]
        {
            assert_eq!(pairs.forward(operands).unwrap(), array![2e-20, 1e30], "{scale}");
        }
    }
}

#[test]
fn area_bins_and_pyramids_take_the_weights_of_cells() {
    let (x, weights) = (array![1.0, 2.0, 8.0], array![4.0, 2.0, 1.0]);
    let bins = |pool: fn(Window) -> Pool| {
        pool(Window::adaptive([2]).bins(Bins::Area)).forward(Operands::new(&x).cell_weights(&weights))
    };
    assert_eq!((bins(Pool::sum), bins(Pool::mean)), (Ok(array![6.0, 10.0]), Ok(array![1.2, 5.0])));

    let rng = &mut Rng::with_seed(0);
    let x = Array2::from_shape_simple_fn((301, 530), || rng.f64()).into_dyn();
    for shape in [(301, 530), (301, 1), (1, 530)] {
        let weights = Array2::from_shape_simple_fn(shape, || rng.u8(..4));
        for pool in [Pool::sum, Pool::mean, Pool::std] {
            let levels =
                Pyramid::new(pool(Window::sliding([2, 2]))).forward(Operands::new(&x).cell_weights(&weights)).unwrap();
            for (level, got) in levels.iter().enumerate() {
                let want = pool(Window::sliding([2 << level; 2]).ceil_mode(true))
                    .forward(Operands::new(&x).cell_weights(&weights));
                compare(got, &want.unwrap(), &(shape, level), |got, want| {
                    close(*got, *want, 1e-12 * want.abs().max(1.0))
                });
            }
        }
    }
}

#[test]
fn bad_weights_are_refused_by_axis_and_entry() {
    let x = Array2::<f32>::ones((4, 6));
    let mean = Pool::mean(Window::sliding([3, 2])).axes([1, 0]);
    let (of_taps, of_cells) = (array![[1.0, 1.0], [1.0, 1.0], [f64::INFINITY, 1.0]], array![[1], [1], [-2], [1]]);
    let lists = |lists: [&[f64]; 2]| Operands::new(&x).axis_weights(lists);
    for (pool, operands, words) in [
        (&mean, lists([&[1.0, 2.0, 1.0], &[1.0, -1.0]]), "axis_weights for axis 0 has -1 at [1]"),
        (&mean, lists([&[1.0, 2.0, f64::NAN], &[1.0, 1.0]]), "axis_weights for axis 1 has NaN at [2]"),
        (&mean, lists([&[1.0, 1.0], &[1.0, 2.0, 1.0]]), "lists of [2, 3] entries, but the kernel is [3, 2]"),
        (&mean, lists([&[1e150; 3], &[1e150; 2]]), "must not weigh over"),
        (&mean, lists([&[1.0; 3], &[1.0; 2]]).weights(&of_taps), "not both"),
        (&mean, Operands::new(&x).weights(&of_taps), "weights has inf at [2, 0]"),
        (&mean, Operands::new(&x).cell_weights(&of_cells), "cell_weights has -2 at [2, 0]"),
        (&mean.clone().count_include_pad(true), lists([&[1.0; 3], &[1.0; 2]]), "takes no count_include_pad"),
        (
            &Pool::var(Window::global()).axes([0, 1]).ddof(1),
            Operands::new(&x).cell_weights(&x),
            "must be 0 with cell_weights",
        ),
        (
            &Pool::max(Window::global()).axes([0, 1]),
            Operands::new(&x).cell_weights(&x),
            "option of sum, mean, var and std",
        ),
        (&Pool::mean(Window::global()).axes([0, 1]), lists([&[1.0; 4], &[1.0; 6]]), "need sliding windows"),
    ] {
        let refusal = pool.forward(operands).unwrap_err().to_string();
        assert!(refusal.contains(words), "{refusal:?} lacks {words:?}");
    }
    let huge = array![1i64 << 41, 0, 0];
    assert!(matches!(blur().forward(Operands::new(&huge).axis_weights([[1.0; 3]])), Err(Error::Invalid(_))));
    assert!(Pool::count(Window::global()).forward_saving(&x).is_err());
}

#[test]
fn plans_take_slices_and_a_refusal_leaves_the_output() {
    let (layout, scratch) = (Layout::row_major(&[3]), &mut Scratch::new());
    let (x, taps, of_cells) = ([2.0f32, 4.0, 8.0], [1.0, 2.0, 1.0], [1u8, 0, 1]);
    let (plan, mut y) = (blur().plan::<f32>(&layout).unwrap(), [0.0; 3]);
    plan.run(Args::new(&x, &mut y).axis_weights(&taps).cell_weights(&of_cells, &[3]), scratch).unwrap();
    assert_eq!(y, [2.0, 5.0, 8.0]);

    let [mut dx, mut by_taps, mut by_cells] = [[0.0; 3]; 3];
    let args = BackwardArgs::new(&[0.0, 1.0, 0.0], &mut dx).input(&x).axis_weights(&taps).cell_weights(&of_cells, &[3]);
    plan.backward(args.axis_weights_gradient(&mut by_taps).cell_weights_gradient(&mut by_cells), scratch).unwrap();
    assert_eq!([dx, by_taps, by_cells], [[0.5, 0.0, 0.5], [-1.5, 0.0, 1.5], [-1.5, 0.0, 1.5]]);

    let (plan, mut y) = (blur().plan::<u8>(&layout).unwrap(), [9; 3]);
    assert!(
        plan.run(Args::new(&[1, 2, 3], &mut y).axis_weights(&taps).cell_weights(&[1u8, 0, 0], &[3]), scratch).is_err()
    );
    assert_eq!(y, [9; 3]);
}
