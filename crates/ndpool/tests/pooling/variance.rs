//! `var` and `std` against the oracle. Their gradients are in `gradients`.

use crate::cases::{Case, Number, close, compare, pick};
use crate::forward::{cases, shapes};
use crate::masks::Masking;
use crate::oracle;
use fastrand::Rng;
use ndarray::{Array1, Array2, array};
use ndpool::{Pool, Pyramid, Reduction, SimdLevel, Window, bf16, f16};

/// Whether a result is right for a window with this standard deviation, to 32 eps of its largest magnitude.
fn agrees<U: Number>(got: &U, reduction: Reduction, (deviation, largest): (f64, f64)) -> bool {
    let slack = 32.0 * U::EPSILON.min(f32::EPSILON.into()) * largest;
    let bound = |deviation: f64| U::of(if reduction == Reduction::Var { deviation * deviation } else { deviation });
    match deviation {
        0.0 => got.real() == 0.0,
        _ if deviation.is_nan() => got.real().is_nan(),
        _ => (bound((deviation.min(f64::MAX) - slack).max(0.0))..=bound(deviation + slack)).contains(got),
    }
}

fn check_as<T: Number, U: Number>(case: &Case, rng: &mut Rng) {
    let (masking, mut cells) = (Masking::sometimes(case, rng), case.cells::<T>(rng));
    if T::EPSILON > 0.0 {
        // An offset far larger than the spread, or cells whose squares underflow.
        let (scale, offset) = pick(rng, &[(1.0, 0.0), (1.0, 0.0), (0.1, 288.0), (T::LARGEST.powf(-0.7), 0.0)]);
        cells[..case.size()].iter_mut().for_each(|cell| *cell = T::of(cell.real() * scale + offset));
    }
    masking.spoil(&mut cells, rng);
    let (reduction, ddof) = (pick(rng, &[Reduction::Var, Reduction::Std]), pick(rng, &[0, 0, 1, 2]));
    let want = case.oracle(|all, _| {
        let values: Vec<f64> =
            masking.real(&cells, all).unwrap_or_default().iter().map(|cell| cells[cell.flat].real()).collect();
        (oracle::deviation(&values, ddof), values.iter().fold(0.0, |largest, value| value.abs().max(largest)))
    });
    let (x, want) = (case.array(&cells), want);
    for level in SimdLevel::supported() {
        let pool = masking.apply(case.pool(reduction)).ddof(ddof).simd_level(level);
        let got = pool.forward_as::<U, _>(masking.operands(&x)).unwrap();
        compare(&got, &want, &(case, &pool, T::DTYPE), |got, want| agrees(got, reduction, *want));
    }
}

pub fn check<T: Number>(case: &Case, rng: &mut Rng) {
    if T::EPSILON > 0.0 { check_as::<T, T>(case, rng) } else { check_as::<T, f64>(case, rng) }
}

#[test]
fn random_cases() {
    let checks = [
        check::<f32>,
        check::<f32>,
        check::<f64>,
        check::<f16>,
        check::<bf16>,
        check::<bool>,
        check::<u8>,
        check::<i64>,
        check_as::<i16, f32>,
    ];
    cases(71, 600).for_each(|(case, mut rng)| pick(&mut rng, &checks)(&case, &mut rng));
    let rng = &mut Rng::with_seed(0);
    shapes().iter().for_each(|(_, case)| [check::<f32>, check::<f64>].into_iter().for_each(|check| check(case, rng)));
}

#[test]
fn a_large_offset_costs_no_digits() {
    let kelvin = array![288.1f32, 288.2, 288.15, 288.12];
    assert!(close(Pool::std(Window::global()).forward(&kelvin).unwrap()[0].into(), 0.0377, 5e-5));
    let long = Array1::from_shape_fn(3_000_000, |at| kelvin[at % 4]);
    assert!(close(Pool::std(Window::global()).forward(&long).unwrap()[0].into(), 0.0377, 5e-5));
}

#[test]
fn each_level_of_a_pyramid_is_that_of_the_source() {
    let rng = &mut Rng::with_seed(0);
    let x = Array2::from_shape_simple_fn((701, 533), || if rng.u8(..50) == 0 { f32::NAN } else { 288.0 + rng.f32() });
    for skip_nan in [false, true] {
        let pool = |kernel| Pool::std(Window::sliding([kernel, kernel]).ceil_mode(true)).ddof(1).skip_nan(skip_nan);
        for (got, level) in Pyramid::new(pool(2)).forward(&x).unwrap().into_iter().zip(1..) {
            let want = pool(1 << level).forward(&x.mapv(f64::from)).unwrap();
            compare(&got.into_dyn(), &want.into_dyn(), &(level, skip_nan), |got, &want| {
                agrees(got, Reduction::Std, (want, 289.0))
            });
        }
    }
}

#[test]
fn ddof_is_for_variances() {
    let refusal = Pool::mean(Window::global()).ddof(1).forward(&array![1.0]).unwrap_err();
    assert_eq!(refusal.to_string(), "ddof is an option of var and std, not of mean");
}
