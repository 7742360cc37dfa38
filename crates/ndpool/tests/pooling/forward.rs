//! Maxima, minima, sums and means against the oracle, at every instruction set that this processor has.

use crate::cases::{Case, Number, alone_and_in_a_team, close, compare, forcing, pick, with_many_workers};
use crate::oracle::{self, Rule};
use fastrand::Rng;
use ndarray::ArrayD;
use ndpool::raw::ir::IndexFormat;
use ndpool::raw::{DType, Request, explain_kept_plans, override_tuning};
use ndpool::{Bins, Layout, Pool, Reduction, SimdLevel, bf16, f16};

fn check_extreme<T: Number>(case: &Case, cells: &[T], reduction: Reduction) {
    let beats = if reduction == Reduction::Max { T::gt } else { T::lt };
    let want = oracle::pool(&case.shape, &case.rules, |window, _| oracle::best(cells, window, beats)).unwrap();
    let same = |got: &T, want: &oracle::Cell| {
        *got == cells[want.flat] || (got.real().is_nan() && cells[want.flat].real().is_nan())
    };
    let x = case.array(cells);
    for level in SimdLevel::supported() {
        let (pool, context) = (case.pool(reduction).simd_level(level), (case, reduction, level, T::DTYPE));
        compare(&pool.forward(&x).unwrap(), &want, &context, same);
        let (values, indices) = pool.forward_with_indices(&x).unwrap();
        compare(&values, &want, &context, same);
        compare(&indices, &want, &context, |&got, want| got == want.index as i64);
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Divisor {
    None,
    Real,
    Padded,
    Fixed(i64),
}

impl Divisor {
    pub fn pool(self, case: &Case) -> Pool {
        match self {
            Self::None => case.pool(Reduction::Sum),
            Self::Real => case.pool(Reduction::Mean),
            Self::Padded => case.pool(Reduction::Mean).count_include_pad(true),
            Self::Fixed(divisor) => case.pool(Reduction::Mean).divisor_override(divisor),
        }
    }

    pub fn of(self, real: usize, padded: usize) -> i64 {
        match self {
            Self::None => 1,
            Self::Real => real as i64,
            Self::Padded => padded as i64,
            Self::Fixed(divisor) => divisor,
        }
    }
}

/// What a float sum or mean must be.
#[derive(Debug)]
pub struct Total {
    value: f64,
    slack: f64,
    may_overflow: bool,
    /// Whether a cell is NaN or infinite, and so the result is.
    cells_decide: bool,
}

impl Total {
    /// For a result of type `U`.
    pub fn of<U: Number>(values: &[f64], divisor: Divisor, padded: usize) -> Self {
        let (value, size) = oracle::quotients(values, divisor.of(values.len(), padded) as f64);
        let accumulator = if U::EPSILON == f64::EPSILON { f64::EPSILON } else { f32::EPSILON.into() };
        let own_rounding = f64::EPSILON * values.len() as f64 / 2.0;
        let slack = (32.0 * accumulator + own_rounding) * size;
        // A sum may overflow on the way. A mean may only if that of the magnitudes is out of range.
        let finite: Vec<f64> = values.iter().copied().filter(|value| value.is_finite()).collect();
        let (_, reach) = oracle::quotients(&finite, divisor.of(values.len(), padded) as f64);
        let may_overflow = reach > U::LARGEST * if let Divisor::Real | Divisor::Padded = divisor { 1.0 } else { 0.999 };
        Self { value, slack, may_overflow, cells_decide: finite.len() < values.len() }
    }

    pub fn agrees<U: Number>(&self, got: &U) -> bool {
        let Self { value, slack, may_overflow, cells_decide } = *self;
        match got.real().is_finite() {
            // Even `f64` cannot say what is right then.
            true if slack.is_infinite() => may_overflow && !cells_decide,
            true => value.is_finite() && (U::of(value - slack)..=U::of(value + slack)).contains(got),
            false => may_overflow || close(got.real(), value, 0.0),
        }
    }
}

fn check_total<T: Number, U: Number>(case: &Case, cells: &[T], divisor: Divisor) {
    // The right value, as an integer or as a float.
    let want = oracle::pool(&case.shape, &case.rules, |window, padded| {
        let (values, by) = (window.iter().map(|cell| cells[cell.flat]), divisor.of(window.len(), padded));
        if U::EPSILON == 0.0 {
            let sum: i128 = values.map(T::whole).sum();
            return Ok(if let Divisor::None = divisor {
                sum
            } else {
                U::saturate(oracle::nearest(sum, by.into())).whole()
            });
        }
        Err(Total::of::<U>(&values.map(T::real).collect::<Vec<_>>(), divisor, padded))
    });
    let (x, want) = (case.array(cells), want.unwrap());
    let overflows = want.iter().flatten().any(|&exact| U::saturate(exact).whole() != exact);
    for level in SimdLevel::supported() {
        let (got, context) =
            (divisor.pool(case).simd_level(level).forward_as::<U, _>(&x), (case, divisor, level, T::DTYPE, U::DTYPE));
        if overflows {
            assert!(matches!(got, Err(ndpool::Error::Overflow(_))), "{context:?}");
            continue;
        }
        compare(&got.unwrap(), &want, &context, |got, want| match want {
            Ok(exact) => got.whole() == *exact,
            Err(total) => total.agrees(got),
        });
    }
}

pub fn check<T: Number>(case: &Case, rng: &mut Rng) {
    let cells = case.cells::<T>(rng);
    check_extreme(case, &cells, pick(rng, &[Reduction::Max, Reduction::Min]));
    let fixed = Divisor::Fixed(pick(rng, &[1, 2, 3, -7]));
    match (pick(rng, &[Divisor::None, Divisor::Real, Divisor::Real, Divisor::Padded, fixed]), rng.u8(..8)) {
        (divisor, 0) => check_total::<T, f32>(case, &cells, divisor),
        (divisor, 1) => check_total::<T, f64>(case, &cells, divisor),
        (Divisor::None, _) => check_total::<T, T::Sum>(case, &cells, Divisor::None),
        (divisor, _) => check_total::<T, T::Mean>(case, &cells, divisor),
    }
}

/// Mostly small cases, and some of many tiles.
pub fn cases(seed: u64, count: usize) -> impl Iterator<Item = (Case, Rng)> {
    (0..count as u64).map(move |index| {
        let mut rng = Rng::with_seed(seed << 32 | index);
        let cells = if index % 25 == 0 { 150_000 } else { pick(&mut rng, &[200, 3000, 20_000]) };
        (Case::random(&mut rng, cells), rng)
    })
}

macro_rules! random_cases {
    ($($name:ident $type:ident $seed:literal $count:literal,)*) => {$(
        #[test]
        fn $name() {
            cases($seed, $count).for_each(|(case, mut rng)| check::<$type>(&case, &mut rng));
        }
    )*};
}

random_cases! {
    random_f32 f32 1 1500,
    random_f64 f64 2 500,
    random_f16 f16 3 300,
    random_bf16 bf16 4 300,
    random_bool bool 5 200,
    random_u8 u8 6 600,
    random_i8 i8 7 200,
    random_u16 u16 8 200,
    random_i16 i16 9 200,
    random_u32 u32 10 200,
    random_i32 i32 11 200,
    random_u64 u64 12 200,
    random_i64 i64 13 200,
}

pub fn window(k: i64, s: i64, pad: i64) -> Rule {
    Rule::Sliding { k, s, d: 1, before: pad, after: pad, ceil: false }
}

/// A case for each loop shape, with words that its plan must have.
pub fn shapes() -> Vec<(&'static str, Case)> {
    use Rule::{Adaptive, Keep};
    let (all, bins) = (Adaptive(1, Bins::Cover), Adaptive(5, Bins::Cover));
    vec![
        ("Stencil[0, 1]", Case::dense(&[19, 19, 67], &[window(3, 2, 1), window(3, 2, 1), Keep])),
        ("Stencil[0, 1]", Case::dense(&[6, 259], &[window(2, 2, 0), window(2, 2, 0)])),
        ("Stencil[1, 0]", Case::dense(&[4, 4, 2051], &[bins, bins, Keep])),
        ("Stencil[0]", Case::dense(&[261], &[window(3, 2, 2)])),
        ("[0]", Case::dense(&[261], &[window(3, 1, 2)])),
        ("Shuffled[1, 2]", Case::dense(&[3, 21, 45], &[Keep, window(3, 2, 1), window(3, 2, 1)])),
        ("Shuffled[1, 2]", Case::dense(&[5, 14, 14], &[Keep, window(2, 1, 1), window(3, 1, 1)])),
        ("RollingShuffled[1, 2]", Case::dense(&[5, 14, 14], &[Keep, window(3, 1, 1), window(3, 1, 1)])),
        ("RollingShuffled", Case::dense(&[70, 131], &[window(5, 1, 2), window(3, 1, 0)])),
        ("RollingShuffled", Case::dense(&[21, 512], &[window(3, 1, 1), window(3, 1, 1)])),
        ("Rolling[0, 1]", Case::dense(&[7, 9, 67], &[window(3, 1, 1), window(3, 1, 1), Keep])),
        ("Rolling[0, 1]", Case::dense(&[6, 11, 128], &[window(3, 2, 1), window(5, 1, 2), Keep])),
        ("Doubling[1]", Case::dense(&[7, 19], &[Keep, window(13, 1, 6)])),
        ("Doubling[0]", Case::dense(&[1001], &[window(23, 1, 11)])),
        ("Doubling[1]", Case::dense(&[3, 200, 3], &[Keep, window(9, 1, 2), Keep])),
        ("Blocks[0]", Case::dense(&[40, 131], &[window(13, 1, 6), Keep])),
        ("Shuffled[0, 1]", Case::dense(&[10, 301, 3], &[window(2, 2, 0), window(2, 2, 0), Keep])),
        ("Shuffled[0]", Case::dense(&[20_001, 2], &[window(3, 3, 1), Keep])),
        ("VanHerk[0]", Case::dense(&[70, 131], &[window(33, 1, 6), Keep])),
        ("VanHerk[1]", Case::dense(&[2, 49, 259], &[Keep, all, Keep])),
        ("Stencil", Case::dense(&[3, 70], &[Adaptive(247, Bins::Cover), Keep])),
        ("VanHerk[1]", Case::dense(&[3, 29, 40], &[Keep, Adaptive(43, Bins::Cover), Keep])),
        ("Transpose", Case::dense(&[47, 13, 13], &[Keep, bins, bins])),
        ("Shuffled[1, 2]", Case::dense(&[67, 13, 13], &[Keep, bins, bins])),
        ("Horizontal", Case::dense(&[131, 49], &[Keep, all])),
        ("Horizontal", Case::dense(&[19, 601], &[Keep, all])),
        ("Wrapped", Case::dense(&[2, 2500], &[Keep, all])),
        ("Wrapped", Case::dense(&[9000, 3], &[bins, Keep])),
        ("Stacked", Case::dense(&[19_001], &[window(41, 2, 20)])),
        ("VanHerkAlong", Case::dense(&[4001], &[window(301, 1, 20)])),
        ("JoinedRows", Case::dense(&[5, 14, 14], &[Keep, window(3, 1, 1), window(3, 1, 1)])),
        ("Gathered", Case::dense(&[2, 1001], &[Keep, window(3, 3, 1)])),
        ("Pixels", Case::dense(&[2, 301, 3], &[window(2, 2, 0), window(2, 2, 0), Keep])),
        ("BufferedDoubling", Case::dense(&[5001], &[window(131, 1, 65)])),
        ("BufferedDoubling", Case::dense(&[3, 400, 3], &[Keep, window(45, 1, 22), Keep])),
        ("\n", Case::dense(&[3, 26, 515], &[bins, Adaptive(2, Bins::Cover), Keep])),
        ("\n", Case::dense(&[300, 301], &[all, all])),
        ("\n", Case::dense(&[1200, 130], &[Adaptive(2, Bins::Partition), Keep])),
    ]
}

/// The supported levels that have vectors. Only on x86-64 is the baseline one of them.
pub fn vector_levels() -> impl Iterator<Item = SimdLevel> {
    SimdLevel::supported().filter(|&level| cfg!(target_arch = "x86_64") || level != SimdLevel::Baseline)
}

#[test]
fn every_loop_shape_is_reached_and_right() {
    let rng = &mut Rng::with_seed(0);
    for (words, case) in shapes() {
        for level in vector_levels() {
            let dtype = if words == "BufferedDoubling" { DType::U8 } else { DType::F32 };
            let plan =
                case.pool(Reduction::Max).simd_level(level).raw_plan(&Layout::row_major(&case.shape), dtype, None);
            let steps = plan.unwrap().explain(Request::default());
            // Only one instruction set can shuffle, and there that may well be the best way for the other stencils.
            let exempt = match level {
                SimdLevel::Avx512 => {
                    let stands_in =
                        ["Stencil", "JoinedRows", "Gathered", "Pixels"].iter().any(|own| words.starts_with(own));
                    stands_in && steps.contains("Shuffled")
                }
                _ => words.contains("Shuffled") || words.starts_with("Doubling"),
            };
            assert!(exempt || steps.trim_end().contains(words), "{case:?} at {level} runs {steps}, not {words:?}");
        }
        for _ in 0..4 {
            check::<f32>(&case, rng);
            check::<f64>(&case, rng);
            check::<u8>(&case, rng);
            check::<bf16>(&case, rng);
        }
    }
}

/// Their loops keep windows open in registers, so what matters is where the edges fall among kernels and vectors.
#[test]
fn windows_of_stride_one_with_any_padding() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let (mut shape, mut rules) = (vec![rng.usize(1..6)], vec![Rule::Keep]);
        let (dims, channels) = (rng.usize(1..=2), pick(rng, &[1, 1, 1, 3, 19, 70]));
        for dim in 0..dims {
            let k = if dims == 1 { rng.i64(2..=34) } else { pick(rng, &[3, 3, 3, 5, 5, 7]) };
            let (before, after) = (rng.i64(0..k), rng.i64(0..k));
            let longest = if dim + 1 == dims { 8 + 300 / channels } else { 40 };
            shape.push(rng.usize(1..longest).max((k - before - after).max(1) as usize));
            rules.push(Rule::Sliding { k, s: 1, d: 1, before, after, ceil: false });
        }
        shape.push(channels);
        rules.push(Rule::Keep);
        let checks = [check::<f32>, check::<f32>, check::<f64>, check::<bf16>, check::<u8>];
        pick(rng, &checks)(&Case::dense(&shape, &rules), rng);
    }
}

fn check_every_lane(case: &Case) {
    let len: usize = case.shape.iter().product();
    for (at, value) in (0..34).chain(len - 34..len).flat_map(|at| [(at, f32::NAN), (at, 1.0)]) {
        let mut cells = vec![0.0; len];
        (cells[at], cells[(at + 1) % len]) = (value, value);
        check_extreme(case, &cells, Reduction::Max);
    }
}

#[test]
fn a_nan_or_a_tie_in_any_lane() {
    let small = shapes().into_iter().filter(|(_, case)| case.shape.iter().product::<usize>() < 12_000);
    small.for_each(|(_, case)| check_every_lane(&case));
}

#[test]
fn short_runs_of_doubles_with_ties_and_special_values() {
    override_tuning(Some(forcing(["RunArgmax"])));
    let rng = &mut Rng::with_seed(0);
    for len in [8, 19, 63, 64, 65] {
        let case = Case::dense(&[3, 40 * len + 7], &[Rule::Keep, Rule::Adaptive(40, Bins::Cover)]);
        let plan = case.pool(Reduction::Max).raw_plan(&Layout::row_major(&case.shape), DType::F64, None);
        assert!(plan.unwrap().explain(with_indices()).contains("RunArgmax"));
        for rare in [[2.0, -2.0], [f64::MAX, f64::MIN], [f64::INFINITY, f64::NEG_INFINITY], [f64::NAN, -f64::NAN]] {
            let mut cell = || if rng.usize(..len) < 2 { pick(rng, &rare) } else { pick(rng, &[0.0, -0.0, -1.0]) };
            let cells: Vec<f64> = (0..case.shape.iter().product()).map(|_| cell()).collect();
            check_extreme(&case, &cells, Reduction::Max);
            check_extreme(&case, &cells, Reduction::Min);
        }
    }
    override_tuning(None);
}

fn with_indices() -> Request {
    Request { indices: Some(IndexFormat::Index), ..Request::default() }
}

/// The oracle would take minutes over such windows, but a maximum may go an axis at a time.
#[test]
fn large_overlapping_windows_take_a_pass_for_each_axis() {
    let (case, wide) =
        (Case::dense(&[90, 100, 64], &[window(41, 1, 20), window(41, 1, 20), Rule::Keep]), window(41, 1, 20));
    let plan = case.pool(Reduction::Max).raw_plan(&Layout::row_major(&case.shape), DType::F32, None);
    assert_eq!(plan.unwrap().explain(with_indices()).lines().count(), 2);

    let rng = &mut Rng::with_seed(0);
    let x = ArrayD::from_shape_simple_fn(&case.shape[..], || rng.f32());
    let along = |x: &ArrayD<f32>, rules| Case::dense(x.shape(), rules).pool(Reduction::Max).forward(x).unwrap();
    let rules = [[wide, Rule::Keep, Rule::Keep], [Rule::Keep, wide, Rule::Keep]];
    let (values, indices) = case.pool(Reduction::Max).forward_with_indices(&x).unwrap();
    assert!(values == along(&along(&x, &rules[0]), &rules[1]));
    assert!(
        indices
            .indexed_iter()
            .all(|(at, &index)| x[[index as usize / 100, index as usize % 100, at[2]]] == values[&at])
    );
}

#[test]
fn indices_of_middling_windows_take_a_stencil_for_each_axis() {
    let case = Case::dense(&[9, 10, 67], &[window(5, 1, 2), window(7, 1, 2), Rule::Keep]);
    let plan = case.pool(Reduction::Max).raw_plan(&Layout::row_major(&case.shape), DType::F32, None);
    assert!(plan.unwrap().explain(with_indices()).contains("Stencil[1] Stencil[0]"));
    check_every_lane(&case);
}

#[test]
fn a_millisecond_of_work_has_a_tile_for_each_of_64_threads() {
    let (wide, all) = (window(13, 1, 6), Rule::Adaptive(1, Bins::Cover));
    for case in [
        Case::dense(&[32, 19, 19, 512], &[Rule::Keep, wide, wide, Rule::Keep]),
        Case::dense(&[2000, 2000], &[wide, wide]),
        Case::dense(&[4000, 4000], &[all, all]),
        Case::dense(&[2, 65, 65, 2048], &[Rule::Keep, all, all, Rule::Keep]),
        Case::dense(&[5_000_000], &[window(101, 1, 50)]),
    ] {
        for level in SimdLevel::supported() {
            let plan =
                case.pool(Reduction::Max).simd_level(level).raw_plan(&Layout::row_major(&case.shape), DType::F32, None);
            let steps = plan.unwrap().explain(Request::default());
            let tiles: usize = steps.split(' ').next().unwrap().parse().unwrap();
            assert!(tiles >= 64, "{case:?} at {level} runs {steps}");
        }
    }
}

/// Non-temporal stores write such results in whole lines, but for the ends of each tile.
#[test]
fn a_large_result_is_that_of_its_planes() {
    let (shape, rules) = ([53, 251, 253], [Rule::Keep, window(2, 1, 0), window(3, 1, 0)]);
    let rng = &mut Rng::with_seed(0);
    let x = ArrayD::from_shape_simple_fn(&shape[..], || rng.f32());
    let dy = ArrayD::from_shape_simple_fn(vec![53, 250, 251], || f32::from(rng.u8(..)));
    override_tuning(Some(forcing(["NonTemporal"])));
    for level in SimdLevel::supported().take(2) {
        let both_ways = |planes: std::ops::Range<usize>| {
            let [x, dy] = [&x, &dy].map(|array| array.slice_axis(ndarray::Axis(0), planes.clone().into()));
            let pool = Case::dense(x.shape(), &rules).pool(Reduction::Max).simd_level(level);
            let (y, saved) = pool.forward_saving(&x).unwrap();
            [y, saved.backward(&dy).unwrap().input]
        };
        let whole = both_ways(0..53);
        for planes in [0..20, 20..40, 40..53] {
            for (whole, part) in whole.iter().zip(both_ways(planes.clone())) {
                assert!(whole.slice_axis(ndarray::Axis(0), planes.clone().into()) == part, "{planes:?} at {level}");
            }
        }
    }
    assert_eq!(explain_kept_plans().contains("NonTemporal"), cfg!(target_arch = "x86_64"));
    override_tuning(None);
}

#[test]
fn broadcast_input() {
    let row = ArrayD::from_shape_fn(vec![1, 70], |at| (at[1] * 7 % 11) as f32);
    for x in [row.broadcast(vec![50, 70]).unwrap(), row.t().broadcast(vec![70, 50]).unwrap()] {
        let pool = Case::dense(x.shape(), &[window(3, 2, 1); 2]).pool(Reduction::Max);
        assert_eq!(pool.forward_with_indices(&x), pool.forward_with_indices(&x.as_standard_layout()));
    }
}

#[test]
fn the_result_keeps_the_order_in_memory() {
    let x = ndarray::Array4::<f32>::zeros((2, 8, 8, 3)).permuted_axes([0, 3, 1, 2]);
    let y = Pool::mean(ndpool::Window::sliding([2])).axes([2, 3]).forward(&x).unwrap();
    assert_eq!(y.strides(), [48, 1, 12, 3]);
}

#[test]
fn sums_have_the_same_bits_on_any_number_of_threads() {
    with_many_workers(|| {
        for seed in 0..40 {
            let rng = &mut Rng::with_seed(seed);
            let case = Case::random(rng, 600_000);
            let x = case.array(&case.cells::<f32>(rng));
            let [one, several] = alone_and_in_a_team(|| case.pool(Reduction::Mean).forward(&x).unwrap());
            compare(&one, &several, &case, |a, b| a.to_bits() == b.to_bits());
        }
    });
}
