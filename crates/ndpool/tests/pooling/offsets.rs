//! Windows that offsets give, against the oracle.

use crate::cases::{Case, Number, alone_and_in_a_team, pick, with_many_workers};
use crate::masks::Masking;
use crate::oracle::Rule;
use crate::{gradients, masks, ranks, variance, weights};
use fastrand::Rng;
use ndarray::{Array1, array};
use ndpool::{Args, BackwardArgs, Closed, Layout, Operands, Pool, Reduction, Scratch, Window, bf16, rolling_offsets};

pub fn extremes_and_means<T: Number>(case: &Case, rng: &mut Rng) {
    masks::check_masking::<T>(case, &Masking::sometimes(case, rng), rng);
}

pub fn check<T: Number>(case: &Case, rng: &mut Rng) {
    let checks =
        [extremes_and_means::<T>, ranks::check::<T>, variance::check::<T>, weights::check::<T>, gradients::check::<T>];
    pick(rng, &checks[..if T::EPSILON > 0.0 { 5 } else { 4 }])(case, rng);
}

#[test]
fn random_cases() {
    let checks = [check::<f32>, check::<f32>, check::<f64>, check::<bf16>, check::<bool>, check::<u8>, check::<i64>];
    for seed in 0..1500 {
        let rng = &mut Rng::with_seed(seed);
        let cells = pick(rng, &[60, 300, 3000, 3000, 30_000]);
        pick(rng, &checks)(&Case::random_offsets(rng, cells), rng);
    }
}

/// Thousands of short windows, and then a few that are too long for a tile.
fn mixed(channels: usize, overlap: i64) -> Case {
    let len = 600_000 / channels as i64;
    let mut case = Case::dense(&[len as usize, channels], &[Rule::Offsets, Rule::Keep]);
    let edges: Vec<i64> = (0..len / 100).step_by(3).chain([len / 3, len / 3, len - 7]).collect();
    case.filter.offsets = edges.windows(2).map(|two| [(two[0] - overlap).max(0), two[1]]).collect();
    case
}

#[test]
fn short_windows_beside_very_long_ones() {
    let rng = &mut Rng::with_seed(0);
    for case in [mixed(1, 0), mixed(1, 50), mixed(24, 0)] {
        for check in
            [extremes_and_means::<f32>, extremes_and_means::<u8>, variance::check::<f64>, gradients::check::<f32>]
        {
            check(&case, rng);
        }
    }
}

#[test]
fn any_number_of_threads_gives_the_same_bits() {
    let (case, rng) = (mixed(1, 50), &mut Rng::with_seed(0));
    let (x, offsets) =
        (ndarray::ArrayD::from_shape_simple_fn(case.shape.clone(), || rng.f32()), case.offsets().unwrap());
    with_many_workers(|| {
        for reduction in [Reduction::Sum, Reduction::Std] {
            let run = || case.pool(reduction).forward(Operands::new(&x).offsets(&offsets)).unwrap().mapv(f32::to_bits);
            let [one, several] = alone_and_in_a_team(run);
            assert_eq!(one, several);
        }
    });
}

#[test]
fn one_plan_serves_any_offsets() {
    let (plan, scratch) =
        (Pool::sum(Window::offsets(2)).plan::<f32>(&Layout::row_major(&[4])).unwrap(), &mut Scratch::new());
    let (x, mut y, mut dx) = ([1.0, 2.0, 4.0, 8.0], [0.0; 2], [0.0; 4]);
    plan.run(Args::new(&x, &mut y).offsets(&[0, 1, 4], &[3]), scratch).unwrap();
    assert_eq!(y, [1.0, 14.0]);
    plan.run(Args::new(&x, &mut y).offsets(&[0, 3, 2, 3], &[2, 2]), scratch).unwrap();
    plan.backward(BackwardArgs::new(&[1.0, 10.0], &mut dx).offsets(&[0, 3, 2, 3], &[2, 2]), scratch).unwrap();
    assert_eq!((y, dx), ([7.0, 4.0], [1.0, 1.0, 11.0, 0.0]));
}

#[test]
fn bad_offsets_are_refused_by_their_entry() {
    let (x, pool) = (Array1::<f32>::ones(5), Pool::max(Window::offsets(2)));
    for (offsets, words) in [
        (array![0, 2, 6].into_dyn(), "offsets[2] is 6, but must be 0 to 5"),
        (array![-1, 2, 3].into_dyn(), "offsets[0] is -1"),
        (array![0, 3, 2].into_dyn(), "offsets[2] is 2, but cannot be below offsets[1], which is 3"),
        (array![[1, 3], [0, 4]].into_dyn(), "offsets[1, 0] is 0, but cannot be below offsets[0, 0]"),
        (array![[0, 4], [1, 3]].into_dyn(), "offsets[1, 1] is 3, but cannot be below offsets[0, 1]"),
        (array![[0, 1], [4, 3]].into_dyn(), "offsets[1, 1] is 3, but cannot be below offsets[1, 0]"),
        (array![[0, 1], [i64::MAX, i64::MAX]].into_dyn(), "offsets[1, 0] is 9223372036854775807"),
        (array![0, 5].into_dyn(), "for 2 windows must have [3] or [2, 2]"),
    ] {
        let refusal = pool.forward(Operands::new(&x).offsets(&offsets)).unwrap_err().to_string();
        assert!(refusal.contains(words), "{refusal:?} lacks {words:?}");
    }
    assert!(pool.forward(&x).unwrap_err().to_string().contains("need offsets"));
}

#[test]
fn rolling_offsets_reach_the_ends_of_their_type() {
    let ends = [i64::MIN, -1, i64::MAX];
    assert_eq!(rolling_offsets(&ends, i64::MAX, false, Closed::Both).unwrap(), array![[0, 1], [0, 2], [2, 3]]);
    assert!(
        rolling_offsets(&[0.0, f64::NAN], 1.0, false, Closed::Right).unwrap_err().to_string().contains("[1] is NaN")
    );
}
