//! The contract's promises about numbers, and the loop shapes that small random cases seldom reach.

use crate::adapter::gpu;
use crate::cases::{self, Case};
use crate::compare::{check, check_on, upload};
use fastrand::Rng;
use ndpool::Reduction::*;
use ndpool::{Layout, Pool, Reduction, Window};
use ndpool_wgpu::{Args, BackwardArgs};

fn dense(reduction: Reduction, window: Window, axes: &[usize], shape: &[usize]) -> Case {
    Case::new(reduction, window, axes, Layout::row_major(shape))
}

fn blur(kernel: usize) -> Window {
    Window::sliding([kernel]).stride([1]).padding([kernel / 2])
}

#[test]
fn every_way_of_sharing_out_taps() {
    let Some(gpu) = gpu() else { return };
    let (global, huge) = (Window::global, i32::MAX as usize);
    let weighed = |case: Case, shape: &[usize]| Case { weights: Some(shape.into()), ..case };
    let rows = [
        ("pieces of a long line", dense(Max, global(), &[1], &[2, 40_000])),
        ("pieces of vectors", dense(Mean, global(), &[0, 1], &[70, 70, 32])),
        ("pieces that keep three sums", dense(Gem, global(), &[0], &[20_000])),
        ("an axis at a time, on vectors", dense(Max, blur(7), &[0, 1], &[20, 20, 8])),
        ("three axes, one at a time", dense(Min, blur(7), &[2, 0, 1], &[12, 13, 14])),
        ("slopes an axis at a time", dense(Lp, blur(9), &[1, 2], &[2, 20, 20])),
        ("expectations an axis at a time", dense(Stochastic, blur(9), &[0, 1], &[20, 20, 4])),
        (
            "fractional windows an axis at a time",
            Case { placed: true, ..dense(Max, Window::fractional([9], [20]), &[1, 2], &[3, 30, 30]) },
        ),
        ("a workgroup draws", dense(Stochastic, global(), &[1, 2], &[5, 130, 130]).drawing()),
        ("a cell is in thousands of windows", dense(Max, Window::adaptive([20_000]), &[0], &[1])),
        ("each channel's weights in pieces", weighed(dense(Weighted, blur(3), &[0, 1], &[60, 60, 32]), &[32, 3, 3])),
        ("padding costs nothing", dense(Mean, Window::sliding([huge]).stride([2]).padding([huge / 2]), &[0], &[9])),
        ("no window, so no gradient", dense(Mean, Window::adaptive([0]), &[1], &[3, 5])),
        ("no cell at all", dense(Max, blur(3), &[1], &[0, 5])),
        ("32 axes", dense(Max, Window::sliding([2]), &[3, 31], &[[1, 1, 1, 2]; 8].concat())),
    ];
    for (seed, (why, case)) in (0..).zip(rows) {
        println!("{why}");
        check::<f32>(&gpu, &case, &mut Rng::with_seed(seed));
    }
}

#[test]
fn ties_and_nans_slide_through_every_lane() {
    let Some(gpu) = gpu() else { return };
    let len = 300;
    let plan = gpu.plan::<f32>(&Pool::max(Window::global()).axes([1]), &Layout::row_major(&[len, len])).unwrap();
    let (output, indices) = (gpu.allocate::<f32>(len).unwrap(), gpu.allocate::<i64>(len).unwrap());
    // Row `r` has `rest`, but for `special` at `r` and at the place opposite.
    for (why, rest, special, want) in [
        ("the first of equals", 1.0, 2.0, (|row, opposite| row.min(opposite)) as fn(usize, usize) -> usize),
        ("the last of NaNs", f64::INFINITY, -f64::NAN, |row, opposite| row.max(opposite)),
        ("zeros are equal", -0.0, 0.0, |_, _| 0),
        ("-inf is a real cell", f64::NEG_INFINITY, f64::NEG_INFINITY, |_, _| 0),
    ] {
        let cell = |at: usize| if [at / len, len - 1 - at / len].contains(&(at % len)) { special } else { rest };
        let input = upload::<f32>(&gpu, &(0..len * len).map(cell).collect::<Vec<_>>());
        gpu.submit(|encoder| plan.record(encoder, Args::new(&input, &output).indices(&indices))).unwrap();
        let want: Vec<i64> = (0..len).map(|row| want(row, len - 1 - row) as i64).collect();
        assert_eq!(gpu.download::<i64>(&indices, len).unwrap(), want, "{why}");
    }
}

#[test]
fn powers_neither_overflow_nor_underflow() {
    let Some(gpu) = gpu() else { return };
    let cells = vec![1e30, 1e30, 1e-30, 1e-30, 0.0, 0.0, 2e38, 1e38, -3e-37, 1.0, 1e-37, 2e-37];
    let case = |reduction| dense(reduction, Window::sliding([2]).stride([1]), &[0], &[cells.len()]);
    for case in [case(Lp), case(Lp).with(|pool| pool.p(7.5)), case(Gem).with(|pool| pool.eps(1e-35)), case(Stochastic)]
    {
        check_on::<f32>(&gpu, &case, cells.clone(), &mut Rng::with_seed(0));
    }
}

#[test]
fn the_mean_of_huge_cells_is_finite() {
    let Some(gpu) = gpu() else { return };
    for (window, shape) in
        [(Window::sliding([2]), [2, 2, 1]), (blur(9), [20, 20, 4]), (Window::global(), [300, 301, 1])]
    {
        let cells = vec![f32::MIN.into(); shape.iter().product()];
        check_on::<f32>(&gpu, &dense(Mean, window, &[0, 1], &shape), cells, &mut Rng::with_seed(0));
    }
}

#[test]
fn draws_from_huge_cells_are_the_cpus() {
    let Some(gpu) = gpu() else { return };
    let case = dense(Stochastic, Window::sliding([3]), &[0], &[600]).drawing();
    check_on::<f32>(&gpu, &case, [3e38, 2e38, 1e38].repeat(200), &mut Rng::with_seed(0));
}

#[test]
fn a_spread_of_one_ulp_has_its_gradient_and_equal_cells_have_none() {
    let Some(gpu) = gpu() else { return };
    let mut cells = [0.1f32; 12];
    cells[5] = cells[5].next_up();
    let plan = gpu.plan::<f32>(&Pool::std(Window::sliding([3]).stride([1])), &Layout::row_major(&[12])).unwrap();
    let (input, upstream) = (gpu.upload(&cells).unwrap(), gpu.upload(&[1f32; 10]).unwrap());
    let gradient = gpu.allocate::<f32>(12).unwrap();
    gpu.submit(|encoder| plan.record_backward(encoder, BackwardArgs::new(&upstream, &gradient).input(&input))).unwrap();
    let want =
        [0.0, 0.0, 0.0, -1.0, -2.0, 6.0, -2.0, -1.0, 0.0, 0.0, 0.0, 0.0].map(|sixths| sixths * 2f32.sqrt() / 6.0);
    let got = gpu.download::<f32>(&gradient, 12).unwrap();
    assert!(got.iter().zip(want).all(|(got, want)| (got - want).abs() <= 1e-5 * want.abs()), "{got:?}");
}

#[test]
fn a_computed_nan_has_the_bits_of_one() {
    let Some(gpu) = gpu() else { return };
    let input = gpu.upload(&[f32::NAN, 1.0, f32::INFINITY, f32::NEG_INFINITY, 1.0, 2.0]).unwrap();
    let output = gpu.allocate::<f32>(3).unwrap();
    for reduction in [Sum, Mean, Var, Std] {
        let plan = gpu.plan::<f32>(&Pool::new(reduction, Window::sliding([2])), &Layout::row_major(&[6])).unwrap();
        gpu.submit(|encoder| plan.record(encoder, Args::new(&input, &output))).unwrap();
        let are_nan: Vec<bool> = gpu.download::<f32>(&output, 3).unwrap().iter().map(|cell| cell.is_nan()).collect();
        assert_eq!(are_nan, [true, true, false], "{reduction}");
    }
}

#[test]
fn a_cell_in_no_window_has_no_gradient() {
    let Some(gpu) = gpu() else { return };
    let case = |reduction| dense(reduction, Window::sliding([2]), &[0], &[3]);
    for case in [case(Lp), case(Lp).with(|pool| pool.p(40.0)), case(Gem), case(Stochastic)] {
        for last in [20.0, f64::NAN, f64::INFINITY] {
            check_on::<f32>(&gpu, &case, vec![1.0, 2.0, last], &mut Rng::with_seed(0));
        }
    }
}

#[test]
fn a_long_sum_does_not_drift() {
    let Some(gpu) = gpu() else { return };
    let case = dense(Sum, Window::global(), &[0], &[1 << 20]);
    check_on::<f32>(&gpu, &case, vec![0.1; 1 << 20], &mut Rng::with_seed(0));
}

#[test]
fn gradients_have_the_same_bits_on_every_run() {
    let Some(gpu) = gpu() else { return };
    let (rng, layout) = (&mut Rng::with_seed(0), Layout::row_major(&[8, 40, 40]));
    let plan = gpu.plan::<f32>(&Pool::max(blur(7)).axes([1, 2]), &layout).unwrap();
    let input = upload::<f32>(&gpu, &(0..layout.len()).map(|_| cases::plain(rng)).collect::<Vec<_>>());
    // Terms of very different sizes, whose sum depends on their order.
    let upstream = upload::<f32>(&gpu, &(0..layout.len()).map(|_| (rng.f64() * 20.0).exp()).collect::<Vec<_>>());
    let run = |_| {
        let [output, gradient] = [(); 2].map(|()| gpu.allocate::<f32>(layout.len()).unwrap());
        let saved = gpu.allocate::<u8>(plan.saved_bytes()).unwrap();
        gpu.submit(|encoder| {
            plan.record(encoder, Args::new(&input, &output).saving(&saved))?;
            plan.record_backward(encoder, BackwardArgs::new(&upstream, &gradient).saved(&saved))
        })
        .unwrap();
        gpu.download::<u32>(&gradient, layout.len()).unwrap()
    };
    let runs: Vec<_> = (0..4).map(run).collect();
    assert!(runs[0].iter().any(|&bits| bits != 0) && runs.iter().all(|run| *run == runs[0]));
}
