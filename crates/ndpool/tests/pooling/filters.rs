//! Padding modes and footprints: every reduction and gradient against the oracle.

use crate::cases::{Case, Number, forcing, pick};
use crate::forward::{vector_levels, window};
use crate::masks::Masking;
use crate::oracle::{Filter, Rule};
use crate::{gradients, masks, ranks, variance};
use fastrand::Rng;
use ndarray::{Array1, Array2, Array3, array};
use ndpool::raw::{DType, Request, explain_kept_plans, override_tuning};
use ndpool::{Layout, Operands, Padding, PaddingMode, Pool, Reduction, SimdLevel, Unpool, Window, bf16, f16};

pub fn check<T: Number>(case: &Case, rng: &mut Rng) {
    match rng.u8(..if T::EPSILON > 0.0 { 9 } else { 5 }) {
        0 | 1 => masks::check_masking::<T>(case, &Masking::sometimes(case, rng), rng),
        2 | 3 => ranks::check::<T>(case, rng),
        4 => variance::check::<T>(case, rng),
        _ => gradients::check::<T>(case, rng),
    }
}

const CHECKS: [fn(&Case, &mut Rng); 12] = [
    check::<f32>,
    check::<f32>,
    check::<f32>,
    check::<f64>,
    check::<f16>,
    check::<bf16>,
    check::<bool>,
    check::<u8>,
    check::<i8>,
    check::<u16>,
    check::<i32>,
    check::<u64>,
];

pub fn filters(seed: u64, count: u64) -> impl Iterator<Item = (Case, Rng)> {
    (0..count).map(move |index| {
        let mut rng = Rng::with_seed(seed << 32 | index);
        let cells = if index % 40 == 0 { 80_000 } else { pick(&mut rng, &[30, 200, 200, 3000, 10_000]) };
        (Case::random_filter(&mut rng, cells), rng)
    })
}

#[test]
fn random_cases() {
    filters(81, 2400).for_each(|(case, mut rng)| pick(&mut rng, &CHECKS)(&case, &mut rng));
}

#[test]
fn taps_that_are_far_beyond_the_array() {
    use PaddingMode::*;
    for seed in 0..600 {
        let rng = &mut Rng::with_seed(seed);
        let shape: Vec<usize> = (0..rng.usize(1..3)).map(|_| rng.usize(1..7)).collect();
        let mut rule = |_| {
            let (k, d) = (rng.i64(2..4), rng.i64(5..60));
            let before = rng.i64(0..=(k - 1) * d + 3);
            let after = ((k - 1) * d - before).max(0) + rng.i64(0..4);
            Rule::Sliding { k, s: rng.i64(1..4), d, before, after, ceil: seed % 2 == 0 }
        };
        let rules: Vec<Rule> = shape.iter().map(&mut rule).collect();
        let modes = shape.iter().map(|_| Some(pick(rng, &[Constant, Edge, Reflect, Symmetric, Wrap]))).collect();
        let case = Case { filter: Filter { modes, ..Filter::default() }, ..Case::dense(&shape, &rules) };
        pick(rng, &CHECKS)(&case, rng);
    }
}

/// A disk or a ball, over all of an array.
fn round(shape: &[usize], radius: i64, mode: Option<PaddingMode>) -> Case {
    let taps = ndarray::indices(vec![2 * radius as usize + 1; shape.len()]).into_iter();
    let footprint =
        taps.map(|tap| (0..shape.len()).map(|axis| (tap[axis] as i64 - radius).pow(2)).sum::<i64>() <= radius.pow(2));
    let filter = Filter { modes: vec![mode; shape.len()], footprint: Some(footprint.collect()), ..Filter::default() };
    Case { filter, ..Case::dense(shape, &vec![window(2 * radius + 1, 1, radius); shape.len()]) }
}

#[test]
fn disks_and_balls() {
    let rng = &mut Rng::with_seed(0);
    for mode in [None, Some(PaddingMode::Symmetric)] {
        for case in [
            round(&[70, 140], 1, mode),
            round(&[30, 90], 4, mode),
            round(&[24, 30], 11, mode),
            round(&[7, 9, 20], 2, mode),
            // Axes so short that some taps are padding in every window.
            round(&[40, 3], 6, mode),
            round(&[1, 2, 30], 4, mode),
        ] {
            CHECKS.iter().for_each(|check| check(&case, rng));
        }
    }
}

#[test]
fn tracked_windows_of_every_form() {
    override_tuning(Some(forcing(["Tracking"])));
    let rng = &mut Rng::with_seed(0);
    for mode in [None, Some(PaddingMode::Reflect)] {
        for disk in [round(&[75, 70], 2, mode), round(&[19, 41], 9, mode), round(&[11, 10, 35], 2, mode)] {
            let with = |footprint| Case { filter: Filter { footprint, ..disk.filter.clone() }, ..disk.clone() };
            let ragged = disk.filter.footprint.iter().flatten().map(|_| rng.bool()).collect();
            for case in [with(None), with(Some(ragged)), disk.clone()] {
                for check in [ranks::check::<f32>, ranks::check::<f64>, ranks::check::<u8>, ranks::check::<i64>] {
                    (0..2).for_each(|_| check(&case, rng));
                }
                gradients::check::<f32>(&case, rng);
            }
        }
    }
    assert!(explain_kept_plans().contains("Tracking"));
    override_tuning(None);
}

#[test]
fn bools_as_bits() {
    override_tuning(Some(forcing(["Bits"])));
    for seed in 0..150 {
        let rng = &mut Rng::with_seed(seed);
        let shape = [rng.usize(1..4), rng.usize(1..9), pick(rng, &[5, 63, 64, 65, 130, 200])];
        let kernel = [1, rng.usize(1..5), pick(rng, &[1, 2, 5, 66, 140])];
        let before = kernel.map(|side| rng.usize(..side));
        // Few cells differ from the rest, or else every result would be the same.
        let (erodes, rarity) = (rng.bool(), 4 * kernel[1] * kernel[2]);
        let x = Array3::from_shape_simple_fn(shape, || (rng.usize(..rarity) == 0) != erodes);
        let is_box = rng.bool();
        let footprint = Array3::from_shape_fn(kernel, |tap| is_box || tap == before.into() || rng.u8(..8) > 0);
        let pairs: Vec<_> = kernel.iter().zip(before).map(|(side, before)| (before, side - 1 - before)).collect();
        let window = Window::footprint(&footprint).stride([1; 3]).padding(Padding::Explicit(pairs));
        let pool = Pool::new(if erodes { Reduction::Min } else { Reduction::Max }, window);
        let want = Array3::from_shape_fn(shape, |(plane, row, column)| {
            let cell = |(_, y, x): (usize, usize, usize)| {
                [plane, (row + y).wrapping_sub(before[1]), (column + x).wrapping_sub(before[2])]
            };
            footprint.indexed_iter().any(|(tap, &has)| has && x.get(cell(tap)) == Some(&!erodes)) != erodes
        });
        for level in SimdLevel::supported() {
            assert_eq!(pool.clone().simd_level(level).forward(&x).unwrap(), want, "seed {seed}, {level}");
        }
    }
    assert!(explain_kept_plans().contains("Bits") || SimdLevel::supported().all(|level| level == SimdLevel::Baseline));
    override_tuning(None);
}

#[test]
fn shared_networks_of_every_size() {
    override_tuning(Some(forcing(["SharedNetwork"])));
    let (rng, mirrored) = (&mut Rng::with_seed(0), Some(PaddingMode::Reflect));
    for radius in [1, 2, 3, 5, 7, 10, 15] {
        let disk = round(&[37, 35], radius, mirrored);
        let square = Case { filter: Filter { footprint: None, ..disk.filter.clone() }, ..disk.clone() };
        let rolling = Case::dense(&[19, 90], &[Rule::Keep, window(4 * radius, 1, 0)]);
        for case in [disk, square, rolling] {
            (0..2).for_each(|_| {
                [ranks::check::<f32>, ranks::check::<u16>].into_iter().for_each(|check| check(&case, rng))
            });
        }
    }
    assert!(explain_kept_plans().contains("SharedNetwork"));
    override_tuning(None);
}

#[test]
fn indices_of_a_large_padded_image() {
    let (rows, columns, rng) = (333, 417, &mut Rng::with_seed(0));
    let x = Array2::from_shape_simple_fn((rows, columns), || rng.f64());
    for level in SimdLevel::supported() {
        let window = Window::sliding([3, 5]).stride([1, 1]).padding([1, 2]).padding_mode([PaddingMode::Wrap; 2]);
        let (y, indices) = Pool::max(window).simd_level(level).forward_with_indices(&x).unwrap();
        assert!(indices.mapv(|index| x[[index as usize / columns, index as usize % columns]]) == y, "{level}");
    }
}

#[test]
fn ranks_of_narrow_rows() {
    let rng = &mut Rng::with_seed(0);
    for mode in [None, Some(PaddingMode::Edge)] {
        let mut wedge = round(&[1500, 3], 1, mode);
        wedge.filter.footprint = Some((0..9).map(|tap| tap < 5).collect());
        for case in [wedge, round(&[2, 400, 6], 1, mode)] {
            [ranks::check::<f32>, ranks::check::<u8>, ranks::check::<u16>].iter().for_each(|check| check(&case, rng));
        }
    }
    let tall = round(&[20_000, 7], 2, Some(PaddingMode::Edge));
    for level in vector_levels() {
        let median = tall.pool(Reduction::Median).simd_level(level);
        let plan = median.raw_plan(&Layout::row_major(&tall.shape), DType::U8, None);
        assert!(plan.unwrap().explain(Request::default()).contains("Swapped"), "{level}");
    }
}

#[test]
fn each_shape_takes_its_own_path() {
    let explain = |case: &Case, reduction| {
        let plan = case.pool(reduction).raw_plan(&Layout::row_major(&case.shape), DType::F32, None);
        plan.unwrap().explain(Request::default())
    };
    let (disk, plain) = (round(&[2048, 2048], 15, None), Case::dense(&[2048, 2048], &[window(5, 1, 2); 2]));
    for case in [disk.clone(), round(&[2000, 32], 50, None), round(&[5, 512, 512], 10, None)] {
        assert!(explain(&case, Reduction::Mean).contains("Chords"), "{:?}", case.shape);
    }
    for level in vector_levels() {
        for (radius, by_network) in [(3, true), (15, false), (25, false)] {
            let median = round(&disk.shape, radius, None).pool(Reduction::Median).simd_level(level);
            let plan = median.raw_plan(&Layout::row_major(&disk.shape), DType::F32, None);
            let steps = plan.unwrap().explain(Request::default());
            assert_eq!(steps.contains("SharedNetwork"), by_network, "{level}, radius {radius}: {steps}");
            assert!(by_network || steps.contains("Tracking"), "{level}, radius {radius}: {steps}");
        }
    }
    let with = |filter| Case { filter, ..plain.clone() };
    let full = with(Filter { footprint: Some(vec![true; 25]), ..Filter::default() });
    assert_eq!(explain(&full, Reduction::Mean), explain(&plain, Reduction::Mean));
    let mirrored = with(Filter { modes: vec![Some(PaddingMode::Reflect); 2], ..Filter::default() });
    assert_eq!(explain(&mirrored, Reduction::Max), explain(&plain, Reduction::Max));
    assert!(!explain(&mirrored, Reduction::Mean).lines().next().unwrap().contains("Pad"));
    assert!(explain(&mirrored, Reduction::Median).lines().next().unwrap().contains("SortingNetwork"));
}

#[test]
fn the_modes_are_numpys() {
    let x = array![1, 2, 3, 4];
    for (mode, want) in [
        (PaddingMode::Constant, [7, 7, 7, 1, 2, 3, 4, 7, 7]),
        (PaddingMode::Edge, [1, 1, 1, 1, 2, 3, 4, 4, 4]),
        (PaddingMode::Reflect, [4, 3, 2, 1, 2, 3, 4, 3, 2]),
        (PaddingMode::Symmetric, [3, 2, 1, 1, 2, 3, 4, 4, 3]),
        (PaddingMode::Wrap, [2, 3, 4, 1, 2, 3, 4, 1, 2]),
    ] {
        let window = Window::sliding([1]).padding([(3, 2)]).padding_mode([mode]);
        let window = window.padding_value(if mode == PaddingMode::Constant { 7 } else { 0 });
        assert_eq!(Pool::max(window).forward(&x).unwrap().to_vec(), want, "{mode:?}");
    }
}

#[test]
fn a_draw_is_one_of_its_windows_cells_in_any_layout() {
    for (case, _) in filters(82, 150) {
        let mut cells = case.cells::<f64>(&mut Rng::with_seed(0));
        cells[..case.size()].iter_mut().zip(2..).for_each(|(cell, value)| *cell = value.into());
        let (x, pool) = (case.array(&cells), case.pool(Reduction::Stochastic).training(true).empty(0));
        let (y, saved) = pool.forward_saving(Operands::new(&x).seed(3)).unwrap();
        assert_eq!(y, pool.forward(Operands::new(&x.as_standard_layout()).seed(3)).unwrap(), "{case:?}");
        let (mut drawn, mut dx) = (y.iter(), vec![0.0; cells.len()]);
        case.oracle(|window, _| {
            let value = *drawn.next().unwrap();
            match window.iter().find(|cell| cells[cell.flat] == value) {
                Some(cell) => dx[cell.flat] += 1.0,
                None => assert!(window.is_empty(), "{value}: {case:?}"),
            }
        });
        assert!(saved.backward(&y.mapv(|_| 1.0)).unwrap().input.iter().eq(&dx[..case.size()]), "{case:?}");
    }
}

#[test]
fn a_long_sum_over_a_footprint_keeps_its_small_terms() {
    let case = Case::dense(&[400, 400], &[Rule::Sliding { k: 400, s: 1, d: 1, before: 0, after: 0, ceil: false }; 2]);
    let checkered = Array2::from_shape_fn((400, 400), |(row, column)| (row + column) % 2 == 0);
    let mean = Pool::mean(Window::footprint(&checkered)).forward(&case.array(&vec![0.1f32; case.size()])).unwrap();
    assert!((mean[[0, 0]] - 0.1).abs() <= 0.1 * 4.0 * f32::EPSILON, "{mean}");
}

#[test]
fn refusals() {
    let (x, pairs) = (array![1u8, 2, 3], || Window::sliding([2]).padding(Padding::Same));
    let constant = || pairs().padding_mode([PaddingMode::Constant]);
    for (pool, words) in [
        (Pool::max(constant().padding_value(-1)), "padding_value is -1, which the input's uint8 cannot hold"),
        (Pool::max(pairs().padding_value(1)), "padding_value is 1, but no axis has the padding_mode \"constant\""),
        (Pool::max(pairs().padding_mode([PaddingMode::Edge; 2])), "padding_mode has 2 entries"),
        (Pool::max(Window::global().padding_mode([PaddingMode::Edge])), "padding_mode is for sliding windows"),
        (Pool::max(Window::footprint(&array![false, false])), "footprint has no nonzero entry"),
        (Pool::max(Window::footprint(&Array1::default(0))), "footprint has no nonzero entry"),
        (
            Pool::max(Window::footprint(&array![[true]])).axes([0]),
            "footprint has shape [1, 1], but the number of pooled axes is 1",
        ),
        (Pool::weighted(Window::footprint(&array![true])), "weighted pooling takes no footprint"),
    ] {
        let message = pool.forward(&x).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
    let unpooled = Unpool::new(constant()).plan::<u8>(&Layout::row_major(&[3]));
    assert_eq!(unpooled.err().unwrap().to_string(), "unpooling takes no footprint or padding_mode");
}
