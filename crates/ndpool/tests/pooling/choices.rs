//! Every loop and rule of the scheduler against the oracle. Each is forced, and seen to have run.

use crate::cases::{Case, Number, pick};
use crate::forward::{cases, shapes, window};
use crate::oracle::Rule;
use crate::{filters, forward, gradients, masks, random, ranks, variance};
use fastrand::Rng;
use ndarray::Array2;
use ndpool::raw::{Choice, DType, Tuning, explain_kept_plans, override_tuning};
use ndpool::{Bins, Layout, Pool, Pyramid, SimdLevel, Window, bf16};

/// In how many cases each choice must run.
const CASES: usize = 12;

fn fractional<T: Number>(case: &Case, rng: &mut Rng) {
    random::check_fractional::<T>(case, rng);
}

/// A check that can meet a choice.
fn check_of(choice: Choice) -> fn(&Case, &mut Rng) {
    use Choice::*;
    match choice {
        SortingNetwork | SharedNetwork | Bisection | Selection | SlidingHistogram => ranks::check::<f32>,
        ColumnHistograms => ranks::check::<u8>,
        Vote | UnsignedKeys => ranks::check::<u16>,
        Collect | SeparableCollect | FusedNorm | Prefetch | CacheProbe | NonTemporal => gradients::check::<f32>,
        HalfMax | HalfMean | ConvertingScan => forward::check::<bf16>,
        Chords | Borders => filters::check::<f32>,
        FinishingScan => variance::check::<f32>,
        RowMask | CountedMean => masks::check::<f32>,
        DirectFractional => fractional::<f32>,
        BufferedDoubling => forward::check::<u8>,
        _ => forward::check::<f32>,
    }
}

/// Cases for a choice that few random ones suit.
fn rare_case(choice: Choice, rng: &mut Rng) -> Option<Case> {
    let mut sliding = |kernels: &[i64]| {
        let kernel = kernels[rng.usize(..kernels.len())];
        window(kernel, 1, rng.i64(0..kernel))
    };
    let (small, long) = ([sliding(&[3, 5]), sliding(&[3, 5])], sliding(&[11, 17, 64, 70]));
    Some(match choice {
        Choice::Rolling | Choice::SeparableCollect => {
            Case::dense(&[rng.usize(5..9), rng.usize(5..12), rng.usize(16..70)], &[small[0], small[1], Rule::Keep])
        }
        Choice::RollingShuffled | Choice::ColumnHistograms => {
            Case::dense(&[rng.usize(5..30), rng.usize(5..90)], &small)
        }
        Choice::BufferedDoubling | Choice::Stacked => Case::dense(&[2, rng.usize(1200..2000)], &[Rule::Keep, long]),
        Choice::RowMask => {
            Case::dense(&[rng.usize(30..60), rng.usize(64..140)], &[Rule::Adaptive(2, Bins::Cover), Rule::Keep])
        }
        Choice::Chords | Choice::Borders => Case::random_filter(rng, 2000),
        Choice::Stagger => Case::dense(&[rng.usize(1500..2500), rng.usize(9..14)], &[Rule::Keep, small[0]]),
        _ => return None,
    })
}

fn is_possible(choice: Choice) -> bool {
    match choice {
        Choice::Shuffled | Choice::RollingShuffled | Choice::Doubling | Choice::DirectFractional => {
            SimdLevel::supported().any(|level| level == SimdLevel::Avx512)
        }
        Choice::NonTemporal => cfg!(target_arch = "x86_64"),
        _ => choice != Choice::Halving,
    }
}

#[test]
fn every_choice_runs_and_is_right() {
    for (&choice, seed) in Choice::ALL.iter().zip(100..).filter(|&(&choice, _)| is_possible(choice)) {
        let needed = match choice {
            Choice::Stagger => Some(Choice::Transpose),
            Choice::RowMask | Choice::ConvertingScan => Some(Choice::VanHerk),
            _ => None,
        };
        let tuning = Tuning { forced: needed.into_iter().chain([choice]).collect(), ..Tuning::default() };
        let shaped = shapes().into_iter().map(|(_, case)| (case, Rng::with_seed(seed)));
        let runs = |(case, rng): &(Case, Rng)| {
            let rng = &mut rng.clone();
            override_tuning(Some(tuning.clone()));
            check_of(choice)(&rare_case(choice, rng).unwrap_or(case.clone()), rng);
            explain_kept_plans().split(|letter: char| !letter.is_alphabetic()).any(|word| word == format!("{choice:?}"))
        };
        let small = cases(seed, 3000).filter(|(case, _)| case.shape.iter().product::<usize>() < 4000);
        assert_eq!(small.chain(shaped).filter(runs).take(CASES).count(), CASES, "{choice:?}");
    }
    override_tuning(None);
}

#[test]
fn filters_are_right_whatever_is_chosen() {
    use Choice::*;
    for (forced, seed) in [
        [Borders, Chords],
        [SlidingHistogram, Transpose],
        [Selection, Borders],
        [Bisection, VanHerk],
        [SharedNetwork, UnsignedKeys],
    ]
    .into_iter()
    .zip(200..)
    {
        override_tuning(Some(Tuning { forced: forced.into(), ..Tuning::default() }));
        for (case, mut rng) in filters::filters(seed, 160).filter(|(case, _)| case.size() < 4000) {
            filters::check::<f32>(&case, &mut rng);
            pick(&mut rng, &[ranks::check::<u8>, ranks::check::<u16>, ranks::check::<f64>])(&case, &mut rng);
        }
    }
    override_tuning(None);
}

#[test]
fn a_pyramid_is_the_same_with_and_without_the_halving_loop() {
    let rng = &mut Rng::with_seed(0);
    let (x, mean) = (Array2::from_shape_simple_fn((37, 21), || rng.u8(..)), Pool::mean(Window::sliding([2, 2])));
    let [halved, general] = [true, false].map(|halves| {
        override_tuning(Some(Tuning {
            forced: Vec::from_iter(halves.then_some(Choice::Halving)),
            ..Tuning::default()
        }));
        let (plan, kernels) = (mean.raw_plan(&Layout::row_major(x.shape()), DType::U8, None).unwrap(), [vec![2, 2]]);
        assert_eq!(plan.pyramid(&kernels, None).unwrap().unwrap().explain().contains("Halving"), halves);
        Pyramid::new(mean.clone()).forward(&x).unwrap()
    });
    override_tuning(None);
    assert_eq!(halved, general);
}
