//! The operators that draw: stochastic pooling in training, and fractional windows.

use crate::cases::{Case, Number, alone_and_in_a_team, close, compare, pick, signed, with_many_workers};
use crate::forward::{cases, window};
use crate::oracle::{self, Cell, Rule};
use fastrand::Rng;
use ndarray::{Array2, ArrayD, Dimension, array};
use ndpool::{Operands, Pool, Reduction, SimdLevel, Window};

#[test]
fn cells_are_drawn_in_proportion() {
    const DRAWS: usize = 200_000;
    let cells = [1.0f32, -3.0, 2.0, 0.0, 3.0, 4.0];
    let x = Array2::from_shape_fn((DRAWS, cells.len()), |(_, cell)| cells[cell]);
    let pool = Pool::stochastic(Window::global()).axes([1]).training(true);
    let y = pool.forward(Operands::new(&x).seed(1)).unwrap().into_raw_vec_and_offset().0;
    // Pairs of neighbours, so that this fails if draws are dependent, and not only if they are biased.
    let mut counts = [[0.0; 4]; 4];
    y.chunks(2).for_each(|pair| counts[pair[0] as usize - 1][pair[1] as usize - 1] += 1.0);
    let surprise = |(a, b): (usize, usize)| {
        let expected = (DRAWS / 2 * (a + 1) * (b + 1)) as f64 / 100.0;
        (counts[a][b] - expected).powi(2) / expected
    };
    let chi_squared: f64 = ndarray::indices((4, 4)).into_iter().map(surprise).sum();
    assert!(chi_squared < 37.7, "{chi_squared} is in the last thousandth for 15 degrees of freedom: {counts:?}");
}

#[test]
fn a_draw_is_a_positive_cell_of_its_window_and_gets_its_gradient() {
    for (case, mut rng) in cases(31, 400) {
        // All different, and with sums that are exact, so that rounding decides nothing.
        let mut cells: Vec<f64> =
            (1..=case.shape.iter().product()).map(|cell| cell as f64 * pick(&mut rng, &[1.0, 1.0, -1.0])).collect();
        rng.shuffle(&mut cells);
        let (x, pool) = (case.array(&cells), case.pool(Reduction::Stochastic).training(true));
        let plain = pool.forward(Operands::new(&x.as_standard_layout()).seed(9)).unwrap();

        let (mut drawn, mut dx) = (plain.iter(), vec![0.0; cells.len()]);
        oracle::pool(&case.shape, &case.rules, |window, _| {
            let value = *drawn.next().unwrap();
            match window.iter().find(|cell| cells[cell.flat] == value && value > 0.0) {
                Some(cell) => dx[cell.flat] += 1.0,
                None => assert!(value == 0.0 && window.iter().all(|cell| cells[cell.flat] < 0.0), "{value}: {case:?}"),
            }
        });
        for level in SimdLevel::supported() {
            let (y, saved) = pool.clone().simd_level(level).forward_saving(Operands::new(&x).seed(9)).unwrap();
            compare(&y, &plain, &(&case, level), f64::eq);
            assert!(saved.backward(&ArrayD::ones(y.shape())).unwrap().input.iter().eq(&dx), "{case:?} at {level}");
        }
    }
}

#[test]
fn a_seed_decides_the_draws_and_nothing_else_does() {
    let first = Case::dense(&[4, 32, 60, 60], &[Rule::Keep, Rule::Keep, window(3, 2, 1), window(3, 2, 1)]);
    let last = Case { order: vec![0, 2, 3, 1], ..first.clone() };
    let cells = first.shape.iter().product();
    let rng = &mut Rng::with_seed(0);
    let cells: Vec<f32> = (0..cells).map(|_| rng.u8(..).into()).collect();
    for pool in
        [first.pool(Reduction::Stochastic).training(true), Pool::max(Window::fractional([2], [41])).axes([2, 3])]
    {
        let draw = |case: &Case, seed| pool.forward(Operands::new(&case.array(&cells)).seed(seed)).unwrap();
        with_many_workers(|| {
            let [one, several] = alone_and_in_a_team(|| [draw(&first, 3), draw(&last, 3)]);
            assert!(one[0] == one[1] && one == several && one[0] != draw(&first, 4), "{pool:?}");
        });
        assert!(
            pool.forward(&first.array(&cells)) != pool.forward(&first.array(&cells)),
            "{pool:?} repeats without a seed"
        );
    }
}

pub fn check_fractional<T: Number>(case: &Case, rng: &mut Rng) -> Option<()> {
    let (axes, shape) = (case.axes(), &case.shape);
    let kernel: Vec<usize> =
        axes.iter().map(|&axis| rng.usize(1..=shape[axis].min(pick(&mut rng.clone(), &[2, 3, 7])))).collect();
    let counts: Vec<usize> = axes.iter().map(|&axis| rng.usize(1..=shape[axis])).collect();
    let planes: Vec<usize> = (0..shape.len()).filter(|axis| !axes.contains(axis)).collect();
    let samples: Vec<f32> =
        (0..planes.iter().map(|&axis| shape[axis]).product::<usize>() * axes.len()).map(|_| rng.f32()).collect();
    let mut output = shape.clone();
    axes.iter().zip(&counts).for_each(|(&axis, &count)| output[axis] = count);
    (kernel.iter().chain(&output).product::<usize>() < 300_000).then_some(())?;

    let cells = case.cells::<T>(rng);
    let want = ArrayD::from_shape_fn(output, |at| {
        let plane = planes.iter().fold(0, |plane, &axis| plane * shape[axis] + at[axis]);
        let cell = |taps: ndarray::IxDyn| {
            let mut position = at.slice().to_vec();
            for (place, &axis) in axes.iter().enumerate() {
                let (i, last, u) = (at[axis], shape[axis] - kernel[place], samples[plane * axes.len() + place]);
                let alpha = last as f32 / (counts[place] - 1) as f32;
                let start = (((i as f32 + u) * alpha).floor() - (u * alpha).floor()) as usize;
                position[axis] = if i == counts[place] - 1 { last } else { start.min(last) } + taps[place];
            }
            let count =
                |axes: &mut dyn Iterator<Item = usize>| axes.fold(0, |flat, axis| flat * shape[axis] + position[axis]);
            Cell { flat: count(&mut (0..shape.len())), index: count(&mut axes.iter().copied()), tap: 0 }
        };
        oracle::best(&cells, &ndarray::indices(&kernel[..]).into_iter().map(cell).collect::<Vec<_>>(), T::gt)
    });

    let (x, context) = (case.array(&cells), (case, &kernel, &counts));
    let operands = || Operands::new(&x).samples(&samples);
    let same = |got: &T, want: &Cell| close(got.real(), cells[want.flat].real(), 0.0);
    for level in SimdLevel::supported() {
        let pool = Pool::max(Window::fractional(kernel.clone(), counts.clone())).axes(signed(&axes)).simd_level(level);
        compare(&pool.forward(operands()).unwrap(), &want, &context, same);
        let (y, indices) = pool.forward_with_indices(operands()).unwrap();
        compare(&y, &want, &context, same);
        compare(&indices, &want, &context, |&got, want| got == want.index as i64);
        if T::EPSILON > 0.0 {
            let mut dx = vec![0.0; cells.len()];
            want.iter().for_each(|cell| dx[cell.flat] += 1.0);
            let gradients = pool.forward_saving(operands()).unwrap().1.backward(&y.mapv(|_| T::of(1.0))).unwrap();
            assert!(gradients.input.iter().map(|got| got.real()).eq(dx), "{context:?}");
        }
    }
    Some(())
}

#[test]
fn fractional_windows_follow_their_samples() {
    let floats = cases(32, 300).filter_map(|(case, mut rng)| check_fractional::<f32>(&case, &mut rng));
    let bytes = cases(33, 100).filter_map(|(case, mut rng)| check_fractional::<u8>(&case, &mut rng));
    assert!(floats.count() + bytes.count() > 300);
}

#[test]
fn a_ratio_gives_at_least_one_window() {
    let pool = Pool::max(Window::fractional_ratio([1], [0.1, 0.7])).axes([0, 1]);
    assert_eq!(pool.forward(&array![[1, 2, 3], [4, 5, 6]]).unwrap().dim(), (1, 2));
}
