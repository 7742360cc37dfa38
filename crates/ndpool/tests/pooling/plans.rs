//! What is built on plain pooling: pyramids, unpooling, and backward passes on slices.

use crate::cases::{Case, Number, close, compare, pick, signed};
use crate::forward::cases;
use crate::oracle::{self, Rule};
use fastrand::Rng;
use ndarray::{ArrayD, Dimension};
use ndpool::{Args, BackwardArgs, Bins, Element, Layout, Picks, Plan, Pool, Reduction, Scratch, Unpool, Window, f16};

/// A pyramid's result and gradient are those of its levels.
pub fn check_pyramid<T: Number>(case: &Case, rng: &mut Rng) {
    let (axes, x) = (case.axes(), case.array(&case.cells::<T>(rng)));
    let most = if axes.len() > 3 { 2 } else { 5 };
    let levels: Vec<usize> = (0..rng.usize(1..=3)).map(|_| rng.usize(1..=most)).collect();
    let fits = axes.iter().all(|&axis| case.shape[axis] >= most);
    let bins = pick(rng, &[Bins::Cover, Bins::Partition, if fits { Bins::Block } else { Bins::Cover }]);
    // Results are compared in the input's type, which the mean of bools does not have.
    let mean = if T::DTYPE == T::Mean::DTYPE { Reduction::Mean } else { Reduction::Max };
    let reduction = pick(rng, &[Reduction::Max, Reduction::Min, mean]);
    let pool = |window: Window| Pool::new(reduction, window.bins(bins)).axes(signed(&axes));
    let (pyramid, context) = (pool(Window::spatial_pyramid(levels.clone())), (case, &levels, bins, reduction));

    let largest = x.iter().map(|cell| cell.real().abs()).filter(|cell| cell.is_finite()).fold(2.0, f64::max);
    let slack = if reduction == Reduction::Mean { 20.0 * T::EPSILON * largest } else { 0.0 };

    let y = pyramid.forward(&x).unwrap();
    let dy = y.mapv(|_| T::random(rng));
    let (mut first_bin, mut dx) = (0, ArrayD::<f64>::zeros(x.shape()));
    for &side in &levels {
        let level = pool(Window::adaptive([side]));
        let want = level.forward(&x).unwrap();
        let part = |whole: &ArrayD<T>| {
            ArrayD::from_shape_fn(want.shape(), |mut at| {
                at[axes[0]] = first_bin + axes.iter().fold(0, |bin, &axis| bin * side + std::mem::take(&mut at[axis]));
                whole[at]
            })
        };
        compare(&part(&y), &want, &context, |got, want| close(got.real(), want.real(), slack));
        if T::EPSILON > 0.0 {
            dx += &level.forward_saving(&x).unwrap().1.backward(&part(&dy)).unwrap().input.mapv(T::real);
        }
        first_bin += side.pow(axes.len() as u32);
    }
    assert_eq!(y.shape()[axes[0]], first_bin);
    if T::EPSILON > 0.0 {
        let got = pyramid.forward_saving(&x).unwrap().1.backward(&dy).unwrap().input;
        compare(&got, &dx, &context, |got, &want| close(got.real(), want, 400.0 * T::EPSILON));
    }
}

#[test]
fn a_pyramid_joins_its_levels() {
    cases(41, 300).for_each(|(case, mut rng)| check_pyramid::<f32>(&case, &mut rng));
    cases(42, 100).for_each(|(case, mut rng)| check_pyramid::<u8>(&case, &mut rng));
    cases(47, 30).for_each(|(case, mut rng)| check_pyramid::<bool>(&case, &mut rng));
}

pub fn check_unpool<T: Number>(case: &Case, rng: &mut Rng) {
    let (axes, x) = (case.axes(), case.array(&case.cells::<T>(rng)));
    let mut shape = case.shape.clone();
    axes.iter().for_each(|&axis| shape[axis] = rng.usize(1..=2 * shape[axis]));
    let size: Vec<usize> = axes.iter().map(|&axis| shape[axis]).collect();
    let indices = x.mapv(|_| rng.i64(0..size.iter().product::<usize>() as i64));
    let target = |mut at: ndarray::IxDyn| {
        let mut index = indices[&at] as usize;
        axes.iter().rev().for_each(|&axis| (at[axis], index) = (index % shape[axis], index / shape[axis]));
        at
    };
    let mut want = ArrayD::from_elem(&shape[..], T::of(0.0));
    x.indexed_iter().for_each(|(at, &value)| want[target(at)] = value);

    let unpool =
        Unpool::new(Window::global()).axes(signed(&axes)).output_size(if rng.bool() { size } else { shape.clone() });
    let same = |a: &T, b: &T| close(a.real(), b.real(), 0.0);
    compare(&unpool.forward(&x, &indices).unwrap(), &want, case, same);
    if T::EPSILON > 0.0 {
        let dy = want.mapv(|_| T::random(rng));
        let want = ArrayD::from_shape_fn(x.raw_dim(), |at| dy[target(at).slice()]);
        compare(&unpool.backward(&dy, &indices).unwrap(), &want, case, same);
    }
}

#[test]
fn unpooling_writes_and_reads_at_its_indices() {
    cases(43, 200).for_each(|(case, mut rng)| check_unpool::<f32>(&case, &mut rng));
    cases(44, 50).for_each(|(case, mut rng)| check_unpool::<f16>(&case, &mut rng));
    cases(45, 50).for_each(|(case, mut rng)| check_unpool::<u8>(&case, &mut rng));
    cases(46, 50).for_each(|(case, mut rng)| check_unpool::<i64>(&case, &mut rng));
}

/// Its tiles have gaps between their channels.
#[test]
fn unpooling_one_image_of_many_channels() {
    let (rng, all) = (&mut Rng::with_seed(0), Rule::Adaptive(1, Bins::Cover));
    for channels in [129, 256, 300] {
        let case = Case::dense(&[20, 21, channels], &[all, all, Rule::Keep]);
        check_unpool::<f32>(&case, rng);
        check_unpool::<i64>(&case, rng);
    }
}

#[test]
fn a_backward_pass_on_slices_can_add_to_its_gradients() {
    let mut scratch = Scratch::new();
    for (case, mut rng) in cases(47, 200) {
        let kernel = |rule: &Rule| if let Rule::Sliding { k, .. } = rule { Some(*k as usize) } else { None };
        let taps = case.rules.iter().filter_map(kernel).reduce(|a, b| a * b);
        let weighted = if taps.is_some() { Reduction::Weighted } else { Reduction::Sum };
        let reduction =
            pick(&mut rng, &[Reduction::Max, Reduction::Mean, Reduction::Gem, Reduction::Stochastic, weighted]);
        let plan = case.pool(reduction).plan::<f32>(&Layout::row_major(&case.shape)).unwrap();
        let mut random = |len| (0..len).map(|_| f32::random(&mut rng)).collect::<Vec<_>>();
        let (x, dy) = (random(case.shape.iter().product()), random(plan.output_layout().len()));
        let weights = taps.filter(|_| reduction == Reduction::Weighted).map(random);

        let (mut y, mut picks) = (dy.clone(), Picks::new());
        let args = Args::new(&x, &mut y).saving(&mut picks);
        plan.run(if let Some(weights) = &weights { args.weights(weights) } else { args }, &mut scratch).unwrap();
        let [fresh, added] = [false, true].map(|accumulate| {
            let (mut dx, mut dw, mut dp) = (vec![1.0; x.len()], vec![1.0; weights.as_ref().map_or(0, Vec::len)], 1.0);
            let args = BackwardArgs::new(&dy, &mut dx).input(&x).saved(&picks).accumulate(accumulate);
            let args = match &weights {
                Some(weights) => args.weights(weights).weights_gradient(&mut dw),
                None if reduction == Reduction::Gem => args.p_gradient(&mut dp),
                None => args,
            };
            plan.backward(args, &mut scratch).unwrap();
            [dx, dw, vec![dp as f32; usize::from(reduction == Reduction::Gem)]].concat()
        });
        let agree =
            fresh.iter().zip(added).all(|(fresh, added)| (fresh + 1.0 - added).abs() <= 1e-6 * (1.0 + fresh.abs()));
        assert!(agree, "{reduction} of {case:?}");
    }
}

#[test]
fn indices_serve_a_backward_pass_too() {
    for (case, mut rng) in cases(48, 200) {
        let x = case.cells::<f32>(&mut rng);
        let plan = case.pool(Reduction::Max).plan::<f32>(&Layout::row_major(&case.shape)).unwrap();
        let (len, scratch) = (plan.output_layout().len(), &mut Scratch::new());
        let (mut indices, mut dx, mut want) = (vec![0; len], x.clone(), vec![0.0; x.len()]);
        plan.run(Args::new(&x, &mut vec![0.0; len]).indices(&mut indices), scratch).unwrap();
        plan.backward(BackwardArgs::new(&vec![1.0; len], &mut dx).indices(&indices), scratch).unwrap();
        oracle::pool(&case.shape, &case.rules, |window, _| want[oracle::best(&x, window, f32::gt).flat] += 1.0);
        assert!(dx == want, "{case:?}");
    }
}

#[test]
fn a_forward_pass_saves_only_what_it_must() {
    let sliding = |k| Window::sliding([k]).stride([4]);
    for (why, pool, bytes_each) in [
        ("a mean needs nothing", Pool::mean(sliding(16)), 0),
        ("255 cells fit a byte", Pool::max(Window::sliding([15, 17]).stride([4])), 1),
        ("so do small bins", Pool::min(Window::adaptive([8])), 1),
        ("larger windows need an index", Pool::max(sliding(16)), 8),
    ] {
        let plan: Plan<f32> = pool.axes([1, 2]).plan(&Layout::row_major(&[8, 44, 44])).unwrap();
        let (mut y, mut picks) = (vec![0.0; plan.output_layout().len()], Picks::new());
        plan.run(Args::new(&[0.0; 8 * 44 * 44], &mut y).saving(&mut picks), &mut Scratch::new()).unwrap();
        assert_eq!(picks.bytes(), bytes_each * y.len(), "{why}");
    }
}

#[test]
fn plans_cross_threads_and_caught_panics() {
    fn crosses<T: Send + Sync + std::panic::UnwindSafe + std::panic::RefUnwindSafe>() {}
    crosses::<Plan<f32>>();
    crosses::<ndpool::Saved<ArrayD<f32>>>();
}
