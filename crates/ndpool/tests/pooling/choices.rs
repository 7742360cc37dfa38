//! Every loop and rule of the scheduler against the oracle. Each is forced, and seen to have run.

use crate::cases::{Case, Number, forcing, pick};
use crate::forward::{cases, shapes, vector_levels, window};
use crate::oracle::Rule;
use crate::{area, filters, forward, gradients, masks, random, ranks, variance, weights};
use fastrand::Rng;
use ndarray::{Array1, Array2};
use ndpool::raw::{Choice, DType, Operand, RawArgs, Tuning, explain_kept_plans, override_tuning};
use ndpool::{Bins, Layout, Pool, Pyramid, SimdLevel, Window, bf16};

/// In how many cases each choice must run.
const CASES: usize = 12;

fn fractional<T: Number>(case: &Case, rng: &mut Rng) {
    random::check_fractional::<T>(case, rng);
}

/// A check that can meet a choice.
fn check_of(choice: &str) -> fn(&Case, &mut Rng) {
    match choice {
        "SortingNetwork" | "SharedNetwork" | "Bisection" | "Insertion" | "Selection" | "SlidingHistogram"
        | "Tracking" | "FloatNetwork" | "Stretches" | "Swapped" => ranks::check::<f32>,
        "ColumnHistograms" => ranks::check::<u8>,
        "Bits" => filters::check::<bool>,
        "Vote" | "UnsignedKeys" => ranks::check::<u16>,
        "Collect" | "SeparableCollect" | "Fill" | "FusedNorm" | "Prefetch" | "CacheProbe" | "NonTemporal" => {
            gradients::check::<f32>
        }
        "HalfMax" | "HalfMean" | "ConvertingScan" => forward::check::<bf16>,
        "Chords" | "Borders" => filters::check::<f32>,
        "FinishingScan" | "GatheringScan" | "Prefixes" => variance::check::<f32>,
        "RowMask" | "CountedMean" => masks::check::<f32>,
        "DirectFractional" => fractional::<f32>,
        "Slabs" | "GatheredStrips" | "SpreadLines" => weights::check_separable::<f32>,
        "PlainSumsFirst" => area::check::<f32>,
        "BufferedDoubling" | "RunArgmax" | "NarrowSum" | "ByteMean" => forward::check::<u8>,
        _ => forward::check::<f32>,
    }
}

/// Cases for a choice that few random ones suit.
fn rare_case(choice: &str, rng: &mut Rng) -> Option<Case> {
    let mut sliding = |kernels: &[i64]| {
        let kernel = kernels[rng.usize(..kernels.len())];
        window(kernel, 1, rng.i64(0..kernel))
    };
    let (small, long) = ([sliding(&[3, 5]), sliding(&[3, 5])], sliding(&[11, 17, 64, 70]));
    Some(match choice {
        "Rolling" | "SeparableCollect" => {
            Case::dense(&[rng.usize(5..9), rng.usize(5..12), rng.usize(16..70)], &[small[0], small[1], Rule::Keep])
        }
        "RollingShuffled" | "ColumnHistograms" | "Tracking" | "Bits" => {
            Case::dense(&[rng.usize(5..30), rng.usize(5..90)], &small)
        }
        "BufferedDoubling" | "Stacked" | "VanHerkAlong" | "Prefixes" => {
            Case::dense(&[2, rng.usize(1200..2000)], &[Rule::Keep, long])
        }
        "Stretches" => Case::dense(&[rng.usize(1..4), rng.usize(300..900)], &[Rule::Keep, window(rng.i64(2..9), 1, 0)]),
        "ByteMean" | "Pixels" => {
            let mut strided = || window(rng.i64(2..5), rng.i64(1..5), rng.i64(0..2));
            let rules = [strided(), strided(), Rule::Keep];
            Case::dense(&[rng.usize(4..9), rng.usize(4..200), rng.usize(1..6)], &rules)
        }
        "JoinedRows" => {
            let (radius, longest) = (rng.i64(1..5), pick(rng, &[8, 70]));
            Case::dense(&[rng.usize(5..12), rng.usize(2..longest)], &[small[0], window(2 * radius + 1, 1, radius)])
        }
        "RowMask" => {
            Case::dense(&[rng.usize(30..60), rng.usize(64..140)], &[Rule::Adaptive(2, Bins::Cover), Rule::Keep])
        }
        "Chords" | "Borders" | "Swapped" => Case::random_filter(rng, 2000),
        "Stagger" => Case::dense(&[rng.usize(1500..2500), rng.usize(9..14)], &[Rule::Keep, small[0]]),
        _ => return None,
    })
}

fn is_possible(choice: &str) -> bool {
    match choice {
        "Shuffled" | "RollingShuffled" | "Doubling" => SimdLevel::supported().any(|level| level == SimdLevel::Avx512),
        "DirectFractional" => SimdLevel::supported().any(|level| level == SimdLevel::Avx2),
        "NonTemporal" => cfg!(target_arch = "x86_64"),
        _ => choice != "Halving",
    }
}

#[test]
fn every_choice_runs_and_is_right() {
    for (choice, seed) in
        Choice::all().into_iter().map(Choice::name).zip(100..).filter(|&(choice, _)| is_possible(choice))
    {
        let needed = match choice {
            "Stagger" | "GatheringScan" => Some("Transpose"),
            "RowMask" | "ConvertingScan" => Some("VanHerk"),
            _ => None,
        };
        let tuning = forcing(needed.into_iter().chain([choice]));
        let shaped = shapes().into_iter().map(|(_, case)| (case, Rng::with_seed(seed)));
        let runs = |(case, rng): &(Case, Rng)| {
            let rng = &mut rng.clone();
            override_tuning(Some(tuning.clone()));
            check_of(choice)(&rare_case(choice, rng).unwrap_or(case.clone()), rng);
            explain_kept_plans().split(|letter: char| !letter.is_alphabetic()).any(|word| word == choice)
        };
        let small = cases(seed, 3000).filter(|(case, _)| case.shape.iter().product::<usize>() < 4000);
        assert_eq!(small.chain(shaped).filter(runs).take(CASES).count(), CASES, "{choice:?}");
    }
    override_tuning(None);
}

#[test]
fn long_windows_along_few_lines() {
    let rng = &mut Rng::with_seed(0);
    for (shape, rule) in [
        ([1, 9000], window(400, 160, 130)),
        ([3, 5000], window(160, 160, 0)),
        ([1, 30_000], window(700, 900, 0)),
        ([2, 20_000], Rule::Adaptive(3, Bins::Cover)),
        ([1, 200_002], window(200_000, 200_000, 199_999)),
        ([1, 300_000], Rule::Adaptive(1, Bins::Cover)),
    ] {
        let case = Case::dense(&shape, &[Rule::Keep, rule]);
        for check in [
            forward::check::<f32>,
            forward::check::<f64>,
            forward::check::<bf16>,
            forward::check::<i16>,
            gradients::check::<f32>,
        ] {
            check(&case, rng);
        }
    }
}

#[test]
fn doubled_windows_that_outgrow_the_nearest_cache() {
    let (len, rng) = (300_000, &mut Rng::with_seed(0));
    for kernel in [4096, 4097, 20_001, 65_535, 131_072] {
        // A window sees a few peaks, so one cell too many or too few shows.
        let peaks: Vec<(usize, u8)> = (0..2 * len / kernel).map(|_| (rng.usize(..len), rng.u8(1..))).collect();
        let (mut x, mut want) = (Array1::zeros(len), Array1::zeros(len - kernel + 1));
        for (at, peak) in peaks {
            x[at] = peak.max(x[at]);
            let seeing = (at + 1).saturating_sub(kernel)..want.len().min(at + 1);
            seeing.for_each(|window| want[window] = peak.max(want[window]));
        }
        for level in vector_levels() {
            override_tuning(Some(forcing(["BufferedDoubling"])));
            let pool = Pool::max(Window::sliding([kernel]).stride([1])).simd_level(level);
            assert!(pool.forward(&x).unwrap() == want, "{kernel} at {level}");
            assert!(explain_kept_plans().contains("BufferedDoubling"), "{kernel} at {level}");
        }
    }
    override_tuning(None);
}

#[test]
fn an_argmax_of_many_wide_rows() {
    let rng = &mut Rng::with_seed(0);
    for (rows, bins) in [(25, 1), (33, 1), (49, 1), (300, 1), (101, 3)] {
        let case = Case::dense(&[rows, 263], &[Rule::Adaptive(bins, Bins::Cover), Rule::Keep]);
        for check in [forward::check::<f32>, forward::check::<f64>, gradients::check::<f32>] {
            (0..6).for_each(|_| check(&case, rng));
        }
    }
}

#[test]
fn tiles_that_need_more_range_are_done_again_alone() {
    let (window, rng) = (Window::sliding([3, 3]).stride([1, 2]).padding([1, 1]), &mut Rng::with_seed(0));
    let plain = ndarray::Array3::from_shape_simple_fn((3, 500, 600), || rng.f32() + 0.5);
    for pool in [
        Pool::lp(window.clone()),
        Pool::gem(window.clone()).skip_nan(true),
        Pool::mean(window.clone()),
        Pool::std(window),
    ] {
        let (pool, mut x) = (pool.axes([1, 2]), plain.clone());
        x.slice_mut(ndarray::s![1, 250..254, ..4]).fill(3e38);
        x[[2, 499, 599]] = f32::INFINITY;
        let [mut whole, mut repaired] = [Tuning::default(), Tuning::default()];
        whole.tiles.most_repaired = 0;
        (repaired.tiles.repaired_share, repaired.tiles.most_repaired) = (1.0, usize::MAX);
        let [whole, repaired] = [whole, repaired].map(|tuning| {
            override_tuning(Some(tuning));
            (pool.forward(&x).unwrap(), explain_kept_plans().lines().count())
        });
        assert!(repaired.1 < whole.1, "only the first attempt is kept: {pool:?}");
        assert!(repaired.0[[1, 251, 1]].is_finite() || whole.0[[1, 251, 1]] == f32::INFINITY);
        for (got, want) in repaired.0.iter().zip(&whole.0) {
            assert!(got == want || (got - want).abs() <= 1e-5 * want.max(1.0) || (got.is_nan() && want.is_nan()));
        }
    }
    override_tuning(None);
}

#[test]
fn filters_are_right_whatever_is_chosen() {
    for (forced, seed) in [
        ["Borders", "Chords"],
        ["SlidingHistogram", "Transpose"],
        ["Selection", "Borders"],
        ["Insertion", "Borders"],
        ["Bisection", "VanHerk"],
        ["SharedNetwork", "UnsignedKeys"],
        ["Swapped", "Borders"],
    ]
    .into_iter()
    .zip(200..)
    {
        override_tuning(Some(forcing(forced)));
        for (case, mut rng) in filters::filters(seed, 160).filter(|(case, _)| case.size() < 4000) {
            filters::check::<f32>(&case, &mut rng);
            let checks = [ranks::check::<u8>, ranks::check::<u16>, ranks::check::<f64>];
            pick(&mut rng, &checks)(&case, &mut rng);
        }
    }
    override_tuning(None);
}

#[test]
fn a_pyramid_is_the_same_with_and_without_the_halving_loop() {
    let rng = &mut Rng::with_seed(0);
    let (x, mean) = (Array2::from_shape_simple_fn((37, 21), || rng.u8(..)), Pool::mean(Window::sliding([2, 2])));
    let [halved, general] = [true, false].map(|halves| {
        override_tuning(Some(forcing(halves.then_some("Halving"))));
        let (plan, kernels) = (mean.raw_plan(&Layout::row_major(x.shape()), DType::U8, None).unwrap(), [vec![2, 2]]);
        let args = RawArgs::default().with(Operand::Input, x.as_ptr());
        assert_eq!(plan.pyramid(&kernels, &args).unwrap().unwrap().explain().contains("Halving"), halves);
        Pyramid::new(mean.clone()).forward(&x).unwrap()
    });
    override_tuning(None);
    assert_eq!(halved, general);
}
