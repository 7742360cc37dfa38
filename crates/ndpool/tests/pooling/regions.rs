//! RoI align and RoI pool against the oracle.

use crate::cases::{Case, Number, alone_and_in_a_team, close, compare, pick, with_many_workers};
use crate::oracle::{self, Rule};
use fastrand::Rng;
use ndarray::{Array2, Array4, ArrayD, Dimension, array};
use ndpool::{Regions, bf16, f16};

pub fn check<T: Number>(rng: &mut Rng) {
    let dims = rng.usize(1..=3);
    let lead = [rng.usize(1..=3), pick(rng, &[1, 3, 4, 9, 16, 29])];
    let shape: Vec<usize> = lead.into_iter().chain((0..dims).map(|_| rng.usize(1..=[40, 12, 6][dims - 1]))).collect();
    let mut case = Case::dense(&shape, &vec![Rule::Keep; shape.len()]);
    case.order[1..].rotate_left(rng.usize(..=dims));
    case.steps[rng.usize(..shape.len())] = pick(rng, &[1, 1, -1, 2]);
    let (size, ratio, aligned): (Vec<usize>, _, _) =
        ((0..dims).map(|_| pick(rng, &[1, 2, 4])).collect(), rng.usize(..3), rng.bool());
    // Sixteenths and powers of two keep every step exact, so that the oracle need not round as the library does.
    let boxes = Array2::from_shape_fn((rng.usize(..6), 1 + 2 * dims), |(_, column)| match column {
        0 => rng.usize(..shape[0]) as f64,
        _ => rng.i64(-64..32 * shape[shape.len() - 1 - (column - 1) % dims] as i64 + 64) as f64 / 16.0,
    });
    let sampling = rng.bool().then_some((ratio, aligned));
    let regions = match sampling {
        Some(_) => Regions::align(size.clone()).sampling_ratio(ratio).aligned(aligned),
        None => Regions::pool(size.clone()),
    }
    .spatial_scale(0.5);
    let cells: Vec<T> =
        if sampling.is_some() { (0..case.size()).map(|_| T::random(rng)).collect() } else { case.cells(rng) };
    let values: Vec<f64> = cells.iter().map(|cell| cell.real()).collect();
    let scaled = Array2::from_shape_fn(boxes.dim(), |at| boxes[at] * if at.1 == 0 { 1.0 } else { 0.5 });
    let (x, bins) = (case.array(&cells), oracle::regions(&shape, &values, &scaled, &size, sampling));

    let (y, context) = (regions.forward(&x, &boxes).unwrap(), (&case, &regions, &boxes, T::DTYPE));
    let slack = |size: f64| (T::EPSILON + 300.0 * T::EPSILON.min(f32::EPSILON.into())) * size;
    compare(&y, &bins, &context, |got, bin| {
        close(got.real(), bin.iter().map(|&(flat, weight)| values[flat] * weight).sum(), slack(2.0))
    });
    let (upstream, mut want) = (y.map(|_| T::random(rng)), ArrayD::from_elem(shape, (0.0, 1.0)));
    for (at, bin) in bins.indexed_iter() {
        for &(flat, weight) in bin {
            let (term, sums) = (upstream[at.slice()].real() * weight, want.as_slice_mut().unwrap());
            sums[flat] = (sums[flat].0 + term, sums[flat].1 + term.abs());
        }
    }
    compare(&regions.backward(&x, &boxes, &upstream).unwrap(), &want, &context, |got, &(want, size)| {
        close(got.real(), want, slack(size))
    });
}

#[test]
fn random_cases() {
    for seed in 0..600 {
        [check::<f32>, check::<f64>, check::<f16>, check::<bf16>][seed as usize % 4](&mut Rng::with_seed(seed));
    }
}

#[test]
fn threads_change_no_bit() {
    let rng = &mut Rng::with_seed(0);
    let x = Array4::from_shape_simple_fn((2, 64, 30, 30), || rng.f32());
    let boxes =
        Array2::from_shape_fn((200, 5), |(row, column)| if column == 0 { (row % 2) as f32 } else { rng.f32() * 30.0 });
    for regions in [Regions::align([7]), Regions::pool([7])] {
        with_many_workers(|| {
            let [alone, team] = alone_and_in_a_team(|| {
                let y = regions.forward(&x, &boxes).unwrap();
                (regions.backward(&x, &boxes, &y).unwrap(), y)
            });
            assert_eq!(alone, team);
        });
    }
}

#[test]
fn a_huge_box_costs_no_more_than_its_part_in_the_image() {
    let x = Array4::from_elem((1, 1, 8, 8), 1.0f32);
    for far in [1e6, 1e15, 3e38, 1e300] {
        let boxes =
            array![[0.0, -far, -far, far, far], [0.0, far, far, 2.0 * far, 2.0 * far], [0.0, far, 0.0, -far, 4.0]];
        for regions in [Regions::align([3]), Regions::align([3]).aligned(true).sampling_ratio(2), Regions::pool([3])] {
            let y = regions.forward(&x, &boxes).unwrap();
            assert!(y.iter().all(|bin| (0.0..=1.0).contains(bin)), "{regions:?} {far}: {y}");
            assert!(regions.backward(&x, &boxes, &y).unwrap().iter().all(|cell| cell.is_finite()));
        }
    }
}

#[test]
fn a_refusal_names_its_cause() {
    let (x, good) = (Array4::<f32>::zeros((2, 1, 4, 4)), [0.0, 0.0, 0.0, 2.0, 2.0]);
    for (regions, row, words) in [
        (Regions::align([2]), [2.0, 0.0, 0.0, 1.0, 1.0], "row 1 of boxes names image 2, but the input has 2"),
        (Regions::pool([2]), [-1.0, 0.0, 0.0, 1.0, 1.0], "row 1 of boxes names image -1"),
        (Regions::pool([2]), [0.5, 0.0, 0.0, 1.0, 1.0], "row 1 of boxes names image 0.5"),
        (Regions::align([2]), [0.0, 0.0, f64::NAN, 1.0, 1.0], "row 1 of boxes is [0.0, 0.0, NaN, 1.0, 1.0]"),
        (Regions::align([2, 2, 2]), good, "output_size has 3 entries"),
        (Regions::align([2]).sampling_ratio(5000), good, "sampling_ratio is 5000"),
        (Regions::pool([2]).aligned(true), good, "options of RoI align"),
    ] {
        let message = regions.forward(&x, &Array2::from(vec![good, row])).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}
