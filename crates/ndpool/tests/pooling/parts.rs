//! A part of an array gives the results, indices and draws that the whole array has there.

use crate::cases::{Case, close, compare};
use fastrand::Rng;
use ndarray::ArrayD;
use ndpool::raw::{DType, Operand, RawArgs, RawPlan};
use ndpool::{Layout, Operands, Pool, Reduction, Scratch, Window};
use std::ops::Range;
use std::sync::Arc;

/// A range that goes past the end of its axis goes on at the start.
fn boxed<T: Clone>(array: &ArrayD<T>, ranges: &[Range<usize>]) -> ArrayD<T> {
    ArrayD::from_shape_fn(ranges.iter().map(Range::len).collect::<Vec<_>>(), |mut at| {
        (0..ranges.len()).for_each(|axis| at[axis] = (at[axis] + ranges[axis].start) % array.shape()[axis]);
        array[at].clone()
    })
}

fn part_plan(pool: &Pool, shape: &[usize], windows: &[Range<usize>], cells: &[usize]) -> ndpool::Result<Arc<RawPlan>> {
    let strides = Layout::row_major(cells).strides().to_vec();
    pool.operator().part(shape.into(), windows.into()).plan(cells, strides.into_iter(), (DType::F64, None))
}

/// The results of some windows, and their indices if the reduction has any.
fn run_part(pool: &Pool, x: &ArrayD<f64>, windows: &[Range<usize>], seed: Option<u64>) -> (ArrayD<f64>, ArrayD<i64>) {
    let whole = pool.raw_plan(&Layout::row_major(x.shape()), DType::F64, None).unwrap();
    let needed: Vec<_> =
        windows.iter().enumerate().map(|(axis, range)| whole.cells_with_halo(axis, range.clone()).unwrap()).collect();
    let cells = boxed(x, &needed);
    let plan = part_plan(pool, x.shape(), windows, cells.shape()).unwrap();
    let shape = plan.output_layout().shape();
    let (mut y, mut indices) = (ArrayD::<f64>::zeros(shape), ArrayD::<i64>::zeros(shape));
    let mut args = RawArgs { seed, ..RawArgs::new(cells.as_ptr().cast(), y.as_mut_ptr().cast()) };
    if plan.check_indices().is_ok() {
        args = args.with(Operand::Indices, indices.as_mut_ptr());
    }
    // SAFETY: all three arrays are row-major, in the plan's shapes and types.
    unsafe { plan.run(&args, &mut Scratch::new()).unwrap() };
    (y, indices)
}

#[test]
fn random_parts_match_the_whole() {
    let mut rng = Rng::with_seed(61);
    for number in 0..1000 {
        let case = if number < 600 { Case::random(&mut rng, 3000) } else { Case::random_filter(&mut rng, 500) };
        // Small integers add exactly in any order, and tie often.
        let x = ArrayD::from_shape_fn(case.shape.clone(), |_| f64::from(rng.i8(-3..9)));
        let (largest, indices) = case.pool(Reduction::Max).empty(-9).forward_with_indices(&x).unwrap();
        let range = |&count: &usize| {
            let start = rng.usize(..count);
            start..rng.usize(start + 1..=count)
        };
        let windows: Vec<_> = largest.shape().iter().map(range).collect();

        let got = run_part(&case.pool(Reduction::Max).empty(-9), &x, &windows, None);
        assert_eq!(got, (boxed(&largest, &windows), boxed(&indices, &windows)), "{case:?} {windows:?}");
        for (pool, seed) in [
            (case.pool(Reduction::Mean), None),
            (case.pool(Reduction::Mean).count_include_pad(true), None),
            (case.pool(Reduction::Stochastic).training(true), Some(7)),
        ] {
            let want = pool.forward(seed.into_iter().fold(Operands::new(&x), Operands::seed)).unwrap();
            let got = run_part(&pool, &x, &windows, seed).0;
            compare(&got, &boxed(&want, &windows), &(&case, &pool, &windows), |&got, &want| close(got, want, 1e-12));
        }
    }
}

#[test]
fn a_part_that_does_not_fit_is_refused() {
    for (window, windows, len, message) in [
        (Window::sliding([2]), 3..6, 6, "axis 0 has 5 windows, not 3..6"),
        (Window::sliding([2]), 1..3, 5, "a part has shape [5], but its windows need [4]"),
        (Window::fractional([2], [4]), 0..1, 2, "only sliding and adaptive windows can be pooled in parts"),
    ] {
        let refusal = part_plan(&Pool::max(window), &[10], &[windows], &[len]).err();
        assert_eq!(refusal.map(|error| error.to_string()).as_deref(), Some(message));
    }
}
