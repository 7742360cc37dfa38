//! Runs a case forward and backward on the GPU, and on the CPU in `f64`, and compares them.

use crate::cases::{self, Case};
use bytemuck::Pod;
use fastrand::Rng;
use ndpool::{Element, Picks, Reduction, Scratch, f16};
use ndpool_wgpu::wgpu::Buffer;
use ndpool_wgpu::{Args, BackwardArgs, Gpu};
use std::fmt::Debug;

pub trait Float: Element + Pod + Into<f64> {
    /// What rounding a result to this type may take from it: relatively, and at least.
    const ROUNDING: (f64, f64);
    const LOWEST: f64;
    fn of(value: f64) -> Self;
}

impl Float for f32 {
    const ROUNDING: (f64, f64) = (f32::EPSILON as f64 / 2.0, f32::MIN_POSITIVE as f64);
    const LOWEST: f64 = f32::MIN as f64;
    fn of(value: f64) -> Self {
        value as f32
    }
}

impl Float for f16 {
    const ROUNDING: (f64, f64) = (f16::EPSILON.to_f64_const() / 2.0, f16::MIN_POSITIVE_SUBNORMAL.to_f64_const());
    const LOWEST: f64 = f16::MIN.to_f64_const();
    fn of(value: f64) -> Self {
        f16::from_f64(value)
    }
}

/// The contract's bound on the error of a sum, relative to the sum of its terms' magnitudes.
const ERROR: f64 = 32.0 * f32::EPSILON as f64;

pub fn upload<T: Float>(gpu: &Gpu, cells: &[f64]) -> Buffer {
    gpu.upload(&cells.iter().map(|&cell| T::of(cell)).collect::<Vec<T>>()).unwrap()
}

/// Panics at the first cell that is further from `want` than its `scale` allows.
#[track_caller]
pub fn expect<T: Float>(gpu: &Gpu, got: &Buffer, want: &[f64], scale: &[f64], context: &dyn Debug) {
    for (at, got) in gpu.download::<T>(got, want.len()).unwrap().into_iter().enumerate() {
        let (got, want): (f64, f64) = (got.into(), want[at]);
        let slack = ERROR * scale[at].abs() + (T::ROUNDING.0 * want.abs()).max(T::ROUNDING.1);
        let same = got == T::of(want).into() || (got.is_nan() && want.is_nan());
        assert!(
            same || (want.is_finite() && (got - want).abs() <= slack),
            "at {at}: got {got}, want {want}\n{context:?}"
        );
    }
}

#[derive(Clone)]
struct Operands {
    input: Vec<f64>,
    weights: Vec<f64>,
    upstream: Vec<f64>,
    mask: Vec<bool>,
    seed: u64,
}

struct Outcome {
    result: Vec<f64>,
    indices: Vec<i64>,
    gradient: Vec<f64>,
    weights_gradient: Vec<f64>,
    p_gradient: f64,
}

fn magnitudes(cells: &[f64]) -> Vec<f64> {
    cells.iter().map(|cell| cell.abs()).collect()
}

fn is_extreme(case: &Case) -> bool {
    matches!(case.reduction, Reduction::Max | Reduction::Min)
}

fn on_cpu<T: Element + Into<f64>>(case: &Case, operands: &Operands, of: fn(f64) -> T) -> Outcome {
    let (plan, scratch) = (case.pool.plan::<T>(&case.layout).unwrap(), &mut Scratch::new());
    let narrow = |cells: &[f64]| cells.iter().map(|&cell| of(cell)).collect::<Vec<T>>();
    let widen = |cells: Vec<T>| cells.into_iter().map(Into::into).collect();
    let (input, weights, upstream) = (narrow(&operands.input), narrow(&operands.weights), narrow(&operands.upstream));
    let (mut result, mut indices, mut picks) = (upstream.clone(), vec![0; upstream.len()], Picks::new());
    let (mut gradient, mut weights_gradient, mut p_gradient) = (vec![of(0.0); case.layout.len()], weights.clone(), 0.0);

    let mut args = ndpool::Args::new(&input, &mut result);
    args = if is_extreme(case) { args.indices(&mut indices) } else { args.saving(&mut picks) };
    args = if case.placed || case.draws { args.seed(operands.seed) } else { args };
    args = case.mask.iter().fold(args, |args, shape| args.mask(&operands.mask, shape));
    plan.run(if case.weights.is_some() { args.weights(&weights) } else { args }, scratch).unwrap();

    let args = ndpool::BackwardArgs::new(&upstream, &mut gradient).input(&input);
    let args = case.mask.iter().fold(args, |args, shape| args.mask(&operands.mask, shape));
    let args = match case.reduction {
        _ if is_extreme(case) => args.indices(&indices),
        Reduction::Weighted => args.weights(&weights).weights_gradient(&mut weights_gradient),
        Reduction::Gem => args.p_gradient(&mut p_gradient),
        _ => args.saved(&picks),
    };
    plan.backward(args, scratch).unwrap();
    let (result, gradient, weights_gradient) = (widen(result), widen(gradient), widen(weights_gradient));
    Outcome { result, indices, gradient, weights_gradient, p_gradient }
}

/// What the errors of each part of `want` are relative to: the same sums, without their cancellations.
fn scales(case: &Case, operands: &Operands, want: &Outcome) -> Outcome {
    let mut positive = Operands { upstream: magnitudes(&operands.upstream), ..operands.clone() };
    let linear = matches!(case.reduction, Reduction::Sum | Reduction::Mean | Reduction::Weighted);
    if linear {
        (positive.input, positive.weights) = (magnitudes(&operands.input), magnitudes(&operands.weights));
    }
    let mut scales = reference(case, &positive);
    if case.reduction == Reduction::Stochastic && !case.draws {
        // The two terms of each window's part are at most twice its upstream gradient.
        scales.gradient = spread(case, &positive);
    }
    if matches!(case.reduction, Reduction::Var | Reduction::Std) {
        // They are relative to the cells' magnitudes, of up to 2. The slope of `std` divides by their spread.
        let slope = if case.reduction == Reduction::Var { 4.0 } else { 2.0 * 256.0 };
        scales.gradient = spread(case, &positive).iter().map(|sum| sum * slope).collect();
        scales.result.fill(4.0);
    }
    if is_extreme(case) || case.draws {
        scales.result.fill(0.0);
    }
    // An empty window's NaN adds nothing.
    let terms = want.result.iter().zip(&positive.upstream).map(|(result, upstream)| result * upstream);
    scales.p_gradient = terms.filter(|term| !term.is_nan()).sum();
    scales
}

/// Draws use a random number of the cells' own precision, so theirs is `f32`.
fn reference(case: &Case, operands: &Operands) -> Outcome {
    if case.draws { on_cpu(case, operands, f32::of) } else { on_cpu(case, operands, |cell| cell) }
}

/// For each cell, the sum of the upstream gradient over the windows that hold it.
fn spread(case: &Case, operands: &Operands) -> Vec<f64> {
    let sum = Case { pool: case.sum.clone(), reduction: Reduction::Sum, draws: false, ..case.clone() };
    on_cpu(&sum, operands, |cell| cell).gradient
}

pub fn check<T: Float>(gpu: &Gpu, case: &Case, rng: &mut Rng) {
    let mut input = cases::cells(rng, cases::storage(&case.layout));
    if case.reduction == Reduction::Mean && rng.u8(..3) == 0 {
        // Their sums overflow.
        input.iter_mut().filter(|_| rng.bool()).for_each(|cell| *cell = T::LOWEST);
    }
    check_on::<T>(gpu, case, input, rng);
}

/// Which picks are asked for, and whether gradients accumulate, is left to chance.
pub fn check_on<T: Float>(gpu: &Gpu, case: &Case, input: Vec<f64>, rng: &mut Rng) {
    let plan = gpu.plan::<T>(&case.pool, &case.layout).unwrap();
    let (outputs, seed, accumulate, picks) = (plan.output_layout().len(), rng.u64(..), rng.bool(), rng.u8(..3));
    let shape = case.weights.clone().unwrap_or(vec![0]);
    let kept = cases::pick(rng, &[0.1, 0.7]);
    let mask: Vec<bool> = (0..case.mask.iter().flatten().product()).map(|_| rng.f64() < kept).collect();
    let bytes = gpu.upload(&mask.iter().map(|&kept| u8::from(kept)).collect::<Vec<_>>()).unwrap();
    let mut plain = |len: usize| (0..len).map(|_| cases::plain(rng)).collect::<Vec<_>>();
    let input = input.into_iter().map(|cell| T::of(cell).into()).collect();
    let operands = Operands { input, weights: plain(shape.iter().product()), upstream: plain(outputs), mask, seed };
    let want = reference(case, &operands);
    let scales = scales(case, &operands, &want);
    let context = (T::DTYPE, case, "accumulate", accumulate, "picks", picks);

    let [input, weights, upstream] =
        [&operands.input, &operands.weights, &operands.upstream].map(|cells| upload::<T>(gpu, cells));
    let (result, indices) = (upload::<T>(gpu, &vec![7.0; outputs]), gpu.upload(&vec![-7i64; outputs]).unwrap());
    let saved = gpu.allocate::<u8>(plan.saved_bytes()).unwrap();
    let mut args = Args::new(&input, &result);
    args = if case.placed || case.draws { args.seed(seed) } else { args };
    args = if case.weights.is_some() { args.weights(&weights, &shape) } else { args };
    args = case.mask.iter().fold(args, |args, shape| args.mask(&bytes, shape));
    let with_indices = is_extreme(case) && picks == 1 && !case.extended;
    let saving = if with_indices { args.indices(&indices) } else { args.saving(&saved) };
    for args in [args, saving].into_iter().skip(usize::from(picks > 0)) {
        gpu.submit(|encoder| plan.record(encoder, args)).unwrap();
        expect::<T>(gpu, &result, &want.result, &scales.result, &("result", &context));
    }
    if with_indices {
        assert_eq!(gpu.download::<i64>(&indices, outputs).unwrap(), want.indices, "{context:?}");
    }

    let gradient = upload::<T>(gpu, &vec![1.0; case.layout.len()]);
    let (of_weights, of_p) = (upload::<T>(gpu, &vec![1.0; operands.weights.len()]), upload::<f32>(gpu, &[1.0]));
    let args = BackwardArgs::new(&upstream, &gradient).input(&input).accumulate(accumulate);
    let args = case.mask.iter().fold(args, |args, shape| args.mask(&bytes, shape));
    let args = match case.reduction {
        _ if with_indices => args.indices(&indices),
        Reduction::Weighted => args.weights(&weights, &shape).weights_gradient(&of_weights),
        Reduction::Gem => args.p_gradient(&of_p),
        _ => args.saved(&saved),
    };
    gpu.submit(|encoder| plan.record_backward(encoder, args)).unwrap();
    let added = |cells: &[f64]| cells.iter().map(|cell| cell + f64::from(accumulate)).collect::<Vec<_>>();
    expect::<T>(gpu, &gradient, &added(&want.gradient), &scales.gradient, &("gradient", &context));
    if case.weights.is_some() {
        let want = added(&want.weights_gradient);
        expect::<T>(gpu, &of_weights, &want, &scales.weights_gradient, &("weights' gradient", &context));
    }
    if case.reduction == Reduction::Gem {
        expect::<f32>(gpu, &of_p, &added(&[want.p_gradient]), &[scales.p_gradient], &("p's gradient", &context));
    }
}
