//! Medians and modes against the oracle. The median's gradient is in `gradients`.

use crate::cases::{Case, Number, close, compare, pick};
use crate::forward::{cases, window};
use crate::masks::Masking;
use crate::oracle::{self, Rule};
use fastrand::Rng;
use ndarray::array;
use ndpool::{Bins, Layout, Middle, Pool, Reduction, SimdLevel, Window, bf16, f16};

pub fn check<T: Number>(case: &Case, rng: &mut Rng) {
    let (masking, mut cells) = (Masking::sometimes(case, rng), case.cells::<T>(rng));
    masking.spoil(&mut cells, rng);
    let middle = pick(rng, &[Middle::Lower, Middle::Upper, Middle::Midpoint]);
    let mode = T::EPSILON == 0.0 && rng.bool();
    let want = oracle::pool(&case.shape, &case.rules, |all, _| {
        let Some(real) = masking.real(&cells, all) else { return T::of(f64::NAN) };
        let [lower, upper] = oracle::middles(&cells, &real).map(|cell| cells[cell.flat]);
        match middle {
            _ if mode => T::saturate(oracle::mode(real.iter().map(|cell| cells[cell.flat].whole()))),
            Middle::Lower => lower,
            Middle::Upper => upper,
            _ if T::EPSILON == 0.0 => T::saturate(oracle::nearest(lower.whole() + upper.whole(), 2)),
            _ => T::of(lower.real().midpoint(upper.real())),
        }
    });
    let pool =
        masking.apply(if mode { case.pool(Reduction::Mode) } else { case.pool(Reduction::Median).middle(middle) });
    let (x, want) = (case.array(&cells), want.unwrap());
    for level in SimdLevel::supported() {
        let got = pool.clone().simd_level(level).forward(masking.operands(&x)).unwrap();
        let same = |got: &T, want: &T| got == want || (T::EPSILON > 0.0 && close(got.real(), want.real(), 0.0));
        compare(&got, &want, &(case, &pool, level, T::DTYPE), same);
    }
}

const CHECKS: [fn(&Case, &mut Rng); 13] = [
    check::<f32>,
    check::<f64>,
    check::<f16>,
    check::<bf16>,
    check::<bool>,
    check::<u8>,
    check::<i8>,
    check::<u16>,
    check::<i16>,
    check::<u32>,
    check::<i32>,
    check::<u64>,
    check::<i64>,
];

#[test]
fn random_cases() {
    cases(41, 1300).for_each(|(case, mut rng)| pick(&mut rng, &CHECKS)(&case, &mut rng));
}

#[test]
fn every_method_is_reached_and_right() {
    let square = |shape: [usize; 2], k| Case::dense(&shape, &[window(k, 1, k / 2); 2]);
    let dilated = Rule::Sliding { k: 300, s: 2, d: 3, before: 400, after: 100, ceil: true };
    let rng = &mut Rng::with_seed(0);
    for (why, words, case) in [
        ("a short network", "SortingNetwork", Case::dense(&[6, 259], &[window(2, 2, 0); 2])),
        ("a network of nine", "SortingNetwork", square([11, 140], 3)),
        ("the longest network", "SortingNetwork", square([7, 140], 5)),
        ("bisection", "Bisection", Case::dense(&[9, 9, 128], &[window(7, 2, 3), window(7, 2, 3), Rule::Keep])),
        ("histograms of columns", "ColumnHistograms", square([20, 150], 15)),
        ("histograms that need two bytes", "ColumnHistograms", square([24, 70], 23)),
        ("a volume", "SlidingHistogram", Case::dense(&[9, 9, 12], &[window(7, 1, 3); 3])),
        ("dilated windows", "SlidingHistogram", Case::dense(&[1300, 2], &[dilated, Rule::Keep])),
        ("selection", "Selection", Case::dense(&[3, 900], &[Rule::Keep, Rule::Adaptive(2, Bins::Cover)])),
    ] {
        let plan = case.pool(Reduction::Median).raw_plan(&Layout::row_major(&case.shape), ndpool::raw::DType::U8, None);
        let steps = plan.unwrap().explain(Default::default());
        assert!(steps.contains(words), "{why}: {steps}");
        CHECKS.iter().for_each(|check| (0..3).for_each(|_| check(&case, rng)));
    }
}

#[test]
fn a_midpoint_neither_overflows_nor_loses_a_subnormal() {
    let pool = Pool::median(Window::sliding([2])).middle(Middle::Midpoint);
    let tiny = f32::from_bits(1);
    assert_eq!(pool.forward(&array![f32::MAX, f32::MAX, tiny, tiny]).unwrap(), array![f32::MAX, tiny]);
    assert_eq!(pool.forward(&array![u64::MAX, u64::MAX - 2, 0, 1, 1, 2]).unwrap(), array![u64::MAX - 1, 0, 2]);
}

#[test]
fn refusals() {
    let message = |result: ndpool::Result<_>| result.unwrap_err().to_string();
    let x = array![1.0f32];
    assert_eq!(
        message(Pool::mode(Window::global()).forward(&x)),
        "mode pooling is for integers and bool, but the input is float32"
    );
    assert_eq!(
        message(Pool::max(Window::global()).middle(Middle::Upper).forward(&x)),
        "median is an option of median, not of max"
    );
}
