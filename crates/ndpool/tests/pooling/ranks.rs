//! Medians, quantiles and modes against the oracle. Their gradients are in `gradients`.

use crate::cases::{Case, Number, close, compare, forcing, pick};
use crate::forward::{cases, window};
use crate::masks::Masking;
use crate::oracle::{self, Rule};
use fastrand::Rng;
use ndarray::array;
use ndpool::QuantileMethod::{self, Higher, Linear, Lower, Midpoint, Nearest};
use ndpool::raw::{DType, Request, override_tuning};
use ndpool::{Bins, Layout, Middle, Pool, Reduction, SimdLevel, Window, bf16, f16};

pub const QUANTILES: [f64; 8] = [0.5, 0.5, 0.5, 0.0, 0.1, 0.25, 0.73, 1.0];
pub const METHODS: [QuantileMethod; 5] = [Linear, Lower, Higher, Midpoint, Nearest];

pub fn check<T: Number>(case: &Case, rng: &mut Rng) {
    let (masking, mut cells) = (Masking::sometimes(case, rng), case.cells::<T>(rng));
    masking.spoil(&mut cells, rng);
    let (q, method) = (pick(rng, &QUANTILES), pick(rng, &METHODS));
    check_quantile(case, &masking, cells, (q, method), rng);
}

/// Of integers it sometimes checks the mode instead.
fn check_quantile<T: Number>(
    case: &Case,
    masking: &Masking,
    cells: Vec<T>,
    (q, method): (f64, QuantileMethod),
    rng: &mut Rng,
) {
    let middle = [(Lower, Middle::Lower), (Higher, Middle::Upper), (Midpoint, Middle::Midpoint)]
        .into_iter()
        .find(|(own, _)| (q, *own) == (0.5, method));
    let mode = T::EPSILON == 0.0 && rng.u8(..3) == 0;
    let pool = match middle {
        _ if mode => case.pool(Reduction::Mode),
        Some((_, middle)) => case.pool(Reduction::Median).middle(middle),
        None => case.pool(Reduction::Quantile).q(q).method(method),
    };
    let (x, pool) = (case.array(&cells), masking.apply(pool));
    let around = |real: &[oracle::Cell]| {
        let (both, weight) = oracle::around(&cells, real, q, method);
        (both.map(|cell| cells[cell.flat]), weight)
    };
    if !mode && middle.is_none() && matches!(method, Linear | Midpoint) {
        let want = case.oracle(|all, _| masking.real(&cells, all).map(|real| around(&real)));
        for level in SimdLevel::supported() {
            let got = pool.clone().simd_level(level).forward_as::<f64, _>(masking.operands(&x)).unwrap();
            compare(&got, &want, &(case, &pool, level, T::DTYPE), |&got, want| {
                let Some(([below, above], weight)) = want.map(|(both, weight)| (both.map(T::real), weight)) else {
                    return got.is_nan();
                };
                let slack = 4.0 * f64::EPSILON * below.abs().max(above.abs());
                if below == above { got == below } else { close(got, below * (1.0 - weight) + above * weight, slack) }
            });
        }
        return;
    }
    let want = case.oracle(|all, _| {
        let Some(real) = masking.real(&cells, all) else { return T::of(f64::NAN) };
        match around(&real) {
            _ if mode => T::saturate(oracle::mode(real.iter().map(|cell| cells[cell.flat].whole()))),
            ([only, _], 0.0) => only,
            ([lower, upper], _) if T::EPSILON == 0.0 => T::saturate(oracle::nearest(lower.whole() + upper.whole(), 2)),
            ([lower, upper], _) => T::of(lower.real().midpoint(upper.real())),
        }
    });
    let some_is_empty = case.oracle(|all, _| masking.real(&cells, all).is_none()).iter().any(|&empty| empty);
    let pool = masking.filling(pool, &x, some_is_empty);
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
        ("windows of more than 255 bytes", "ColumnHistograms", square([24, 70], 23)),
        ("a volume", "Tracking", Case::dense(&[9, 9, 12], &[window(7, 1, 3); 3])),
        ("dilated windows", "SlidingHistogram", Case::dense(&[1300, 2], &[dilated, Rule::Keep])),
        ("selection", "Selection", Case::dense(&[3, 900], &[Rule::Keep, Rule::Adaptive(2, Bins::Cover)])),
        ("series side by side", "Insertion", Case::dense(&[90, 70], &[window(30, 1, 29), Rule::Keep])),
    ] {
        // Bytes are counted, where wider cells are selected.
        let dtype = if words == "Selection" { DType::F32 } else { DType::U8 };
        let plan = case.pool(Reduction::Median).raw_plan(&Layout::row_major(&case.shape), dtype, None);
        let steps = plan.unwrap().explain(Default::default());
        assert!(steps.contains(words), "{why}: {steps}");
        CHECKS.iter().for_each(|check| (0..3).for_each(|_| check(&case, rng)));
    }
}

#[test]
fn masked_medians_in_a_network() {
    override_tuning(Some(forcing(["SharedNetwork"])));
    let rng = &mut Rng::with_seed(0);
    for kernel in 10..=37 {
        let case = Case::dense(&[kernel + 4, 70], &[window(kernel as i64, 1, 0), Rule::Keep]);
        for method in [Lower, Higher, Midpoint] {
            let masking = Masking::random(&case, rng);
            let mut cells = case.cells::<f32>(rng);
            masking.spoil(&mut cells, rng);
            check_quantile(&case, &masking, cells, (0.5, method), rng);
            check_quantile(&case, &masking, case.cells::<u8>(rng), (0.5, method), rng);
        }
    }
    let plan =
        Pool::median(Window::sliding([6, 6]).stride([1, 1])).raw_plan(&Layout::row_major(&[99, 99]), DType::F32, None);
    assert!(plan.unwrap().explain(Request { mask: Some(0b11), ..Request::default() }).contains("SharedNetwork"));
    override_tuning(None);
}

#[test]
fn short_rolling_medians() {
    let rng = &mut Rng::with_seed(0);
    for kernel in [9, 9, 9, 9, 10, 16, 17, 18] {
        // The windows end just before, at and just after a piece of the line that is sorted at once.
        for windows in [63, 64, 255, 256, 257, 263, 600] {
            let case = Case::dense(&[2, windows + kernel - 1], &[Rule::Keep, window(kernel as i64, 1, 0)]);
            let none = Masking::none(&case);
            check_quantile(&case, &none, case.cells::<f32>(rng), (0.5, Lower), rng);
            check_quantile(&case, &none, case.cells::<f64>(rng), (0.5, Higher), rng);
        }
    }
}

#[test]
fn a_huge_masked_window_of_bytes_is_counted_and_not_copied() {
    let x = ndarray::Array1::from_shape_fn(3 << 20, |at| [7u8, 200, 9][at % 3]);
    let (pool, mask) = (Pool::median(Window::global()), x.mapv(|cell| cell > 7));
    assert_eq!(pool.forward(ndpool::Operands::new(&x).mask(&mask)).unwrap(), array![9]);
    let steps = ndpool::raw::explain_kept_plans();
    assert!(steps.contains("SlidingHistogram"), "{steps}");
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
    assert_eq!(message(Pool::quantile(Window::global()).forward(&x)), "quantile pooling needs q");
    assert_eq!(message(Pool::quantile(Window::global()).q(90.0).forward(&x)), "q is 90, but must be 0 to 1");
}
