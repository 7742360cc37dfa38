//! The contract's promises about numbers.

use crate::cases::{Number, close};
use ndarray::{Array, Array1, Array2, ArrayD, array};
use ndpool::{Pool, Pyramid, SimdLevel, Window, bf16, f16};

#[test]
fn a_long_sum_keeps_its_small_terms() {
    for (why, shape, axis, window) in [
        ("one long line", vec![3_000_000, 1], 0, Window::global()),
        ("many lines", vec![35, 8000], 1, Window::global()),
        ("rows of channels", vec![40_000, 64], 0, Window::global()),
        ("bands of wide rows", vec![64, 259], 0, Window::global()),
        ("rolling across channels", vec![3000, 64], 0, Window::sliding([1500]).stride([1])),
        ("rolling along a line", vec![60_000, 1], 0, Window::sliding([1500]).stride([1])),
    ] {
        // Each small term is lost if it is added to the large one alone.
        let small = f32::EPSILON * 0.49;
        let x = ArrayD::from_shape_fn(shape, |at| if at[axis] % 1500 == 0 { 1.0 } else { small });
        for level in SimdLevel::supported() {
            let pool = Pool::sum(window.clone()).axes([axis as isize]).simd_level(level);
            for (&got, want) in pool.forward(&x).unwrap().iter().zip(pool.forward(&x.mapv(f64::from)).unwrap()) {
                let error = (f64::from(got) - want).abs() / want / f64::from(f32::EPSILON);
                assert!(error <= 32.0, "{why} at {level}: {error} eps");
            }
        }
    }
}

#[test]
fn the_errors_of_several_axes_stay_within_the_bound() {
    for (dims, kernel) in [(2, 31), (2, 32), (3, 21), (3, 31)] {
        // Each axis loses all that it can: its small terms each round to nothing beside the last cell.
        let small = f32::EPSILON * 0.49;
        let cell = |at: ndarray::IxDyn| match (0..dims).filter(|&dim| at[dim] != kernel - 1).count() {
            0 => 1.0,
            1 => small,
            _ => 0.0,
        };
        let x = ArrayD::from_shape_fn([vec![kernel + 8; dims], vec![16]].concat(), cell);
        let want = 1.0 + (dims * (kernel - 1)) as f64 * f64::from(small);
        for level in SimdLevel::supported() {
            let pool = Pool::sum(Window::sliding([kernel]).stride([1])).axes(0..dims as isize).simd_level(level);
            let got = *pool.forward(&x).unwrap().first().unwrap();
            let error = (f64::from(got) - want).abs() / f64::from(f32::EPSILON);
            assert!(error <= 32.0, "{dims} axes of {kernel} at {level}: {error} eps");
        }
    }
}

#[test]
fn the_mean_of_ones_is_one() {
    for len in 1..200 {
        assert_eq!(Pool::mean(Window::global()).forward(&Array1::<f32>::ones(len)).unwrap()[0], 1.0, "{len} cells");
    }
}

#[test]
fn the_mean_of_huge_cells_is_finite() {
    fn check<T: Number>() {
        let lowest = T::of(-T::LARGEST);
        let (x, mean) = (Array2::from_elem((2, 2), lowest), Pool::mean(Window::sliding([2, 2])));
        assert_eq!(mean.forward(&x).unwrap(), array![[lowest]]);

        let x = Array2::from_elem((70, 131), lowest);
        let mut results = Pyramid::new(mean).forward(&x).unwrap();
        let windows =
            [Window::sliding([3]).stride([1]).padding([1]), Window::global(), Window::spatial_pyramid([1, 3])];
        let flat =
            |window| Pool::mean(window).axes([0, 1]).forward(&x.view().into_dyn()).unwrap().into_iter().collect();
        results.extend(windows.map(|window| Array1::from_vec(flat(window)).insert_axis(ndarray::Axis(0))));
        for got in results.iter().flatten() {
            assert!(close(got.real() / lowest.real(), 1.0, 32.0 * T::EPSILON), "{got:?} is not {lowest:?}");
        }
    }
    [check::<f16>, check::<bf16>, check::<f32>, check::<f64>].iter().for_each(|check| check());
}

#[test]
fn huge_cells_leave_the_means_of_other_windows_as_they_are() {
    let x = array![f32::MIN, f32::MIN, 1e-44, 1e-44, f32::MAX, f32::NEG_INFINITY];
    assert_eq!(Pool::mean(Window::sliding([2])).forward(&x).unwrap(), array![f32::MIN, 1e-44, f32::NEG_INFINITY]);
}

#[test]
fn integer_means_are_exact_at_the_extremes() {
    let pairs = Pool::mean(Window::sliding([2]));
    assert_eq!(pairs.forward(&array![u64::MAX, u64::MAX - 1, 1, 2, 2, 3]).unwrap(), array![u64::MAX - 1, 2, 2]);
    assert_eq!(pairs.forward(&array![i64::MIN, i64::MIN + 1, -1, -2]).unwrap(), array![i64::MIN, -2]);
    assert_eq!(pairs.divisor_override(-1).forward(&array![-128i8, -1, 100, 100]).unwrap(), array![127, -128]);
    let bright = Array::from_elem(20_000_000, 255u8);
    assert_eq!(Pool::sum(Window::global()).forward_as::<u64, _>(&bright).unwrap()[0], 5_100_000_000);
}

#[test]
fn half_floats_convert_like_the_half_crate() {
    let rng = &mut fastrand::Rng::with_seed(0);
    let halves: Array1<f16> = (0..=u16::MAX).map(f16::from_bits).collect();
    let ties = halves.iter().map(|half| f32::from_bits(half.to_f32().to_bits() | 0x1000));
    let singles: Array1<f32> = ties.chain((0..500_000).map(|_| f32::from_bits(rng.u32(..)))).collect();
    let same = |a: f32, b: f32| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
    for level in SimdLevel::supported() {
        let copy = Pool::sum(Window::sliding([1])).simd_level(level);
        for (got, half) in copy.forward_as::<f32, _>(&halves).unwrap().into_iter().zip(&halves) {
            assert!(same(got, half.to_f32()), "{half} widens to {got}");
        }
        for (got, &single) in copy.forward_as::<f16, _>(&singles).unwrap().into_iter().zip(&singles) {
            assert!(same(got.to_f32(), f16::from_f32(single).to_f32()), "{single} narrows to {got}");
        }
        for (got, &single) in copy.forward_as::<bf16, _>(&singles).unwrap().into_iter().zip(&singles) {
            assert!(same(got.to_f32(), bf16::from_f32(single).to_f32()), "{single} narrows to {got}");
        }
    }
}
