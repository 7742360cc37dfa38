//! Area bins against the oracle.

use crate::cases::{Case, Number, close, compare, forcing, pick};
use crate::oracle::{self, Rule};
use fastrand::Rng;
use ndarray::{Array1, ArrayD, Dimension, array};
use ndpool::raw::override_tuning;
use ndpool::{Bins, Operands, Pool, Reduction, SimdLevel, Window, bf16, f16};

/// A case with the shape and layout of another, and area bins on its pooled axes.
fn with_area_bins(case: &Case, rng: &mut Rng) -> Case {
    let mut rule = |(rule, &n): (&Rule, &usize)| match rule {
        Rule::Keep => Rule::Keep,
        _ => {
            let most = pick(rng, &[3, n, n, n + n / 2 + 2]);
            Rule::Adaptive(rng.i64(1..=most as i64), Bins::Area)
        }
    };
    Case { rules: case.rules.iter().zip(&case.shape).map(&mut rule).collect(), ..case.clone() }
}

pub fn check<T: Number>(case: &Case, rng: &mut Rng) {
    let case = &with_area_bins(case, rng);
    let (cells, masked) = (case.cells::<T>(rng), rng.bool());
    let kept: Vec<bool> = (0..case.size()).map(|_| !masked || rng.u8(..4) > 0).collect();
    let (x, mask) = (case.array(&cells), ArrayD::from_shape_vec(case.shape.clone(), kept.clone()).unwrap());
    let operands = || if masked { Operands::new(&x).mask(&mask) } else { Operands::new(&x) };
    let (mut bins, unit) = oracle::area_bins(&case.shape, &case.rules);
    bins.map_inplace(|bin| bin.retain(|&(flat, _)| kept[flat]));
    let total = |bin: &[(usize, i128)]| bin.iter().map(|&(_, weight)| weight).sum::<i128>();
    // The sum over a divisor, and the same of magnitudes.
    let real = |bin: &[(usize, i128)], divisor: i128| {
        let terms = bin.iter().map(|&(flat, weight)| cells[flat].real() * (weight as f64 / divisor as f64));
        (terms.clone().sum::<f64>(), terms.map(f64::abs).sum::<f64>())
    };
    let eps = T::Mean::EPSILON;
    let slack = |size: f64| (32.0 * eps.min(f32::EPSILON.into()) + eps) * size + f16::MIN_POSITIVE.to_f64() * eps;
    for level in SimdLevel::supported() {
        let mean = case.pool(Reduction::Mean).simd_level(level);
        let mean = if T::Mean::EPSILON > 0.0 { mean } else { mean.empty(1) };
        let got = mean.forward_as::<T::Mean, _>(operands()).unwrap();
        compare(&got, &bins, &(case, T::DTYPE, masked, level), |got, bin| match total(bin) {
            0 if T::Mean::EPSILON > 0.0 => got.real().is_nan(),
            0 => got.real() == 1.0,
            divisor if T::Mean::EPSILON > 0.0 => {
                let (want, size) = real(bin, divisor);
                close(got.real(), want, slack(size)) || (size > f64::MAX / 2.0 && !got.real().is_nan())
            }
            divisor => {
                let sum: i128 = bin.iter().map(|&(flat, weight)| cells[flat].whole() * weight).sum();
                let twice_off = 2 * (got.whole() * divisor - sum).abs();
                twice_off < divisor || (twice_off == divisor && got.whole() % 2 == 0)
            }
        });
        let sum = case.pool(Reduction::Sum).simd_level(level).forward_as::<f64, _>(operands()).unwrap();
        compare(&sum, &bins, &(case, T::DTYPE, masked, level), |&got, bin| {
            let (want, size) = real(bin, unit);
            close(got, want, 64.0 * f64::EPSILON * size) || size * unit as f64 > f64::MAX
        });
        if T::EPSILON > 0.0 {
            let (y, saved) = mean.forward_saving(operands()).unwrap();
            let upstream = y.map(|_| T::random(rng));
            let mut want = ArrayD::from_elem(case.shape.clone(), (0.0, 0.0));
            for (at, bin) in bins.indexed_iter() {
                for &(flat, weight) in bin {
                    let (term, sums) =
                        (upstream[at.slice()].real() * weight as f64 / total(bin) as f64, want.as_slice_mut().unwrap());
                    sums[flat] = (sums[flat].0 + term, sums[flat].1 + term.abs());
                }
            }
            let got = saved.backward(&upstream).unwrap().input;
            compare(&got, &want, &(case, T::DTYPE, masked, level), |got, &(want, size)| {
                close(got.real(), want, slack(size))
            });
        }
    }
}

fn check_seeds(seeds: std::ops::Range<u64>) {
    let checks = [
        check::<f32>,
        check::<f64>,
        check::<f16>,
        check::<bf16>,
        check::<u8>,
        check::<bool>,
        check::<i32>,
        check::<i64>,
        check::<u64>,
    ];
    for seed in seeds {
        let rng = &mut Rng::with_seed(seed);
        let cells = pick(rng, &[60, 600, 600, 3000, 40_000]);
        checks[seed as usize % checks.len()](&Case::random(rng, cells), rng);
    }
}

#[test]
fn random_cases() {
    check_seeds(0..540);
}

#[test]
fn long_bins_are_summed_in_two_passes() {
    let mut tuning = forcing(["PlainSumsFirst"]);
    let tiles = &mut tuning.tiles;
    [tiles.largest_window, tiles.buffered_piece] = [512; 2];
    [tiles.buffered_channels, tiles.few_planes_channels, tiles.channels] = [32; 3];
    override_tuning(Some(tuning));
    check_seeds(1000..1270);
    override_tuning(None);
}

#[test]
fn the_gradient_of_enlarging_by_a_whole_factor_needs_only_plain_sums() {
    override_tuning(Some(forcing(["PlainSumsFirst"])));
    let x = array![1.0, 2.0];
    let (_, saved) = Pool::mean(Window::adaptive([20]).bins(Bins::Area)).forward_saving(&x).unwrap();
    let gradient = saved.backward(&Array1::range(0.0, 20.0, 1.0)).unwrap().input;
    override_tuning(None);
    assert_eq!(gradient, array![45.0, 145.0]);
}

#[test]
fn a_cell_counts_by_its_share() {
    let bins = |count| Window::adaptive([count]).bins(Bins::Area);
    assert_eq!(Pool::mean(bins(2)).forward(&array![0u8, 90, 0]).unwrap(), array![30, 30]);
    assert_eq!(Pool::sum(bins(2)).forward(&array![0.0, 90.0, 0.0]).unwrap(), array![45.0, 45.0]);
    let long = Pool::mean(bins(3)).forward(&Array1::from_elem(1_000_000, 0.1f32)).unwrap();
    assert!(long.iter().all(|mean| (mean - 0.1).abs() < 3.2 * f32::EPSILON), "{long}");
    for (pool, words) in
        [(Pool::max(bins(2)), "area bins take sum or mean"), (Pool::sum(bins(2)), "needs a float dtype")]
    {
        let message = pool.forward_as::<u64, _>(&array![1u64, 2, 3]).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}
