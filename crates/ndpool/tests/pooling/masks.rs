//! Masks, `skip_nan`, `min_count` and `empty`. The float reductions and their gradients meet them in `gradients`.

use crate::cases::{Case, Number, close, compare, pick};
use crate::forward::{Divisor, Total, cases, shapes};
use crate::oracle::{self, Cell, Rule};
use fastrand::Rng;
use ndarray::{ArrayD, array};
use ndpool::{
    Args, BackwardArgs, Bins, Error, Layout, Operands, Pool, Reduction, Scratch, SimdLevel, Window, bf16, f16,
};

#[derive(Debug)]
pub struct Masking {
    mask: Option<ArrayD<u16>>,
    /// They too can leave a window empty.
    offsets: Option<ArrayD<i64>>,
    /// For each cell, row-major.
    kept: Vec<bool>,
    skip_nan: bool,
    pub min_count: usize,
}

impl Masking {
    pub fn none(case: &Case) -> Self {
        let kept = vec![true; case.shape.iter().product()];
        Self { mask: None, offsets: case.offsets(), kept, skip_nan: false, min_count: 1 }
    }

    pub fn sometimes(case: &Case, rng: &mut Rng) -> Self {
        if rng.u8(..5) < 2 { Self::random(case, rng) } else { Self::none(case) }
    }

    pub fn random(case: &Case, rng: &mut Rng) -> Self {
        let shape: Vec<usize> = case.shape.iter().map(|&len| if rng.u8(..3) == 0 { 1 } else { len }).collect();
        let (share, masked) = (pick(rng, &[0.05, 0.5, 0.95]), rng.u8(..4) > 0);
        // 256 has no bit in its low byte.
        let mask =
            ArrayD::from_shape_simple_fn(shape, || if !masked || rng.f64() < share { pick(rng, &[1, 256]) } else { 0 });
        let kept = mask.broadcast(&case.shape[..]).unwrap().iter().map(|&cell| cell != 0).collect();
        Self {
            mask: masked.then_some(mask),
            offsets: case.offsets(),
            kept,
            skip_nan: rng.bool(),
            min_count: pick(rng, &[1, 1, 2, 3, 8]),
        }
    }

    pub fn apply(&self, pool: Pool) -> Pool {
        let pool = pool.skip_nan(self.skip_nan);
        if self.min_count > 1 { pool.min_count(self.min_count) } else { pool }
    }

    /// A result of integers is refused just if a window is empty. With an `empty` of 0, that is `T::of(NaN)`.
    pub fn filling<T: Number>(&self, pool: Pool, x: &ArrayD<T>, some_is_empty: bool) -> Pool {
        if T::EPSILON > 0.0 {
            return pool;
        }
        let refusal = pool.forward(self.operands(x)).err().map(|error| error.to_string());
        assert_eq!(refusal.is_some_and(|words| words.contains("`empty`")), some_is_empty, "{pool:?}");
        if some_is_empty { pool.empty(0) } else { pool }
    }

    pub fn operands<'a, T: Number>(&'a self, x: &'a ArrayD<T>) -> Operands<'a, ArrayD<T>> {
        self.mask.iter().fold(self.offsets.iter().fold(x.into(), Operands::offsets), Operands::mask)
    }

    /// Adds NaNs to skip, and puts what would spoil a result under the mask.
    pub fn spoil<T: Number>(&self, cells: &mut [T], rng: &mut Rng) {
        let share = if self.skip_nan { pick(rng, &[0.02, 0.6]) } else { 0.0 };
        for (cell, &kept) in cells.iter_mut().zip(&self.kept) {
            if !kept || rng.f64() < share {
                *cell = T::of(if kept { f64::NAN } else { pick(rng, &[f64::NAN, f64::INFINITY, -1e30, 1.0]) });
            }
        }
    }

    pub fn keeps<T: Number>(&self, x: &[T], cell: &Cell) -> bool {
        self.kept.get(cell.flat) != Some(&false) && !(self.skip_nan && x[cell.flat].real().is_nan())
    }

    /// The real cells of a window, if there are enough.
    pub fn real<T: Number>(&self, x: &[T], window: &[Cell]) -> Option<Vec<Cell>> {
        let is_real = |cell: &Cell| self.keeps(x, cell);
        Some(window.iter().copied().filter(is_real).collect::<Vec<_>>()).filter(|real| real.len() >= self.min_count)
    }
}

pub fn check<T: Number>(case: &Case, rng: &mut Rng) {
    check_masking::<T>(case, &Masking::random(case, rng), rng);
}

pub fn check_masking<T: Number>(case: &Case, masking: &Masking, rng: &mut Rng) {
    let mut cells = case.cells::<T>(rng);
    masking.spoil(&mut cells, rng);
    let (x, reduction) = (case.array(&cells), pick(rng, &[Reduction::Max, Reduction::Min]));
    let beats = if reduction == Reduction::Max { T::gt } else { T::lt };
    let best = case.oracle(|all, _| Some(oracle::best(&cells, &masking.real(&cells, all)?, beats)));
    let (best, empty) = (best, T::of(f64::NAN));
    let same = |got: &T, want: &Option<Cell>| {
        let want = want.map_or(empty, |cell| cells[cell.flat]);
        *got == want || (got.real().is_nan() && want.real().is_nan())
    };

    let divisor = pick(rng, &[Divisor::Real, Divisor::Padded, Divisor::Fixed(3)]);
    let means = case.oracle(|all, padded| {
        let real = masking.real(&cells, all)?;
        let (values, padded) = (real.iter().map(|cell| cells[cell.flat]), padded - (all.len() - real.len()));
        Some(if T::Mean::EPSILON == 0.0 {
            Ok(T::Mean::saturate(oracle::nearest(values.map(T::whole).sum(), divisor.of(real.len(), padded).into())))
        } else {
            Err(Total::of::<T::Mean>(&values.map(T::real).collect::<Vec<_>>(), divisor, padded))
        })
    });
    for level in SimdLevel::supported() {
        let (pool, context) =
            (masking.apply(case.pool(reduction)).simd_level(level), (case, reduction, level, T::DTYPE));
        let pool = masking.filling(pool, &x, best.iter().any(Option::is_none));
        compare(&pool.forward(masking.operands(&x)).unwrap(), &best, &context, same);
        let (values, indices) = pool.forward_with_indices(masking.operands(&x)).unwrap();
        compare(&values, &best, &context, same);
        compare(&indices, &best, &context, |&got, want| got == want.map_or(-1, |cell| cell.index as i64));
        let mean = masking.apply(divisor.pool(case)).simd_level(level).empty(true);
        let got = mean.forward_as::<T::Mean, _>(masking.operands(&x)).unwrap();
        compare(&got, &means, &(context, divisor), |got, want| match want {
            None => got.real() == 1.0,
            Some(Ok(exact)) => got == exact,
            Some(Err(total)) => total.agrees(got),
        });
    }
}

#[test]
fn extremes_and_means() {
    let checks = [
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
        check::<i64>,
    ];
    cases(31, 1100).for_each(|(case, mut rng)| pick(&mut rng, &checks)(&case, &mut rng));
    let rng = &mut Rng::with_seed(0);
    shapes().iter().for_each(|(_, case)| [check::<f32>, check::<u8>].into_iter().for_each(|check| check(case, rng)));
}

#[test]
fn rows_that_a_mask_hides_whole_are_skipped() {
    let dilated = Rule::Sliding { k: 11, s: 23, d: 2, before: 3, after: 0, ceil: true };
    let (rng, bins) = (&mut Rng::with_seed(0), Rule::Adaptive(3, Bins::Cover));
    for case in [
        Case::dense(&[3, 400, 300], &[Rule::Keep, Rule::Adaptive(1, Bins::Cover), Rule::Keep]),
        Case::dense(&[40, 7, 130], &[bins, bins, Rule::Keep]),
        Case::dense(&[900, 70], &[dilated, Rule::Keep]),
    ] {
        // A third of the masks are broadcast along the last axis.
        (0..12).for_each(|_| [check::<f32>, check::<u8>].into_iter().for_each(|check| check(&case, rng)));
    }
}

#[test]
fn an_index_names_a_real_cell_even_if_a_masked_one_looks_the_same() {
    let (x, mask) = (array![0.0, f32::NEG_INFINITY, 0.0], array![false, true, false]);
    let pool = Pool::max(Window::global());
    assert_eq!(pool.forward_with_indices(Operands::new(&x).mask(&mask)).unwrap().1, array![1]);
}

#[test]
fn draws_and_fractional_windows_leave_masked_cells_out() {
    let (x, mask) = (array![9.0, 1.0, 9.0, 9.0], array![0u8, 1, 0, 0]);
    for pool in [Pool::stochastic(Window::sliding([2])).training(true), Pool::max(Window::fractional([2], [2]))] {
        let (y, saved) = pool.forward_saving(Operands::new(&x).mask(&mask)).unwrap();
        assert!(y[0] == 1.0 && close(y[1], f64::NAN, 0.0), "{pool:?} gives {y}");
        assert_eq!(saved.backward(&array![2.0, 5.0]).unwrap().input, array![0.0, 2.0, 0.0, 0.0], "{pool:?}");
    }
}

#[test]
fn a_plan_takes_a_mask_in_the_inputs_order() {
    let plan = Pool::mean(Window::global()).axes([0]).plan::<f32>(&Layout::new(&[2, 3], &[1, 2], 0)).unwrap();
    assert_eq!(plan.mask_layout(&[2, 3]).unwrap().strides(), [1, 2]);
    let (mask, mut y, mut dx, scratch) =
        ([true, true, true, false, false, true], [0.0; 3], [1.0; 6], &mut Scratch::new());
    plan.run(Args::new(&[1.0, 3.0, 5.0, 7.0, 9.0, 11.0], &mut y).mask(&mask, &[2, 3]), scratch).unwrap();
    plan.backward(BackwardArgs::new(&[2.0; 3], &mut dx).mask(&mask, &[2, 3]).accumulate(true), scratch).unwrap();
    assert_eq!((y, dx), ([2.0, 5.0, 11.0], [2.0, 2.0, 3.0, 1.0, 1.0, 3.0]));

    let short = plan.run(Args::new(&[0.0; 6], &mut y).mask(&mask[..5], &[2, 3]), scratch);
    assert_eq!(short, Err(Error::Invalid("the slice for the mask has 5 cells, but shape [2, 3] has 6".into())));
}

#[test]
fn a_mask_with_fewer_axes_has_the_last_ones() {
    let x = ndarray::Array::from_shape_fn((2, 3, 4), |(t, y, x)| (t * 12 + y * 4 + x) as f32);
    let mask = ndarray::Array::from_shape_fn((3, 4), |(y, x)| (y + x) % 3 != 0);
    let mean = Pool::mean(Window::sliding([2, 2])).axes([1, 2]);
    for x in [x.clone(), x.t().as_standard_layout().t().to_owned()] {
        let whole = mask.broadcast(x.dim()).unwrap().to_owned();
        let [short, full] = [mask.view().into_dyn(), whole.view().into_dyn()]
            .map(|mask| mean.forward(Operands::new(&x).mask(&mask)).unwrap());
        assert_eq!(short, full);
    }
}

#[test]
fn refusals() {
    let (x, pairs) = (array![[1u8, 2], [3, 4]], || Pool::max(Window::sliding([2, 2])));
    let pyramid = || Pool::max(Window::spatial_pyramid([1])).axes([0, 1]);
    for (result, words) in [
        (
            pairs().forward(Operands::new(&x).mask(&array![1, 0])),
            "fits both the first and the last axes of the input's, [2, 2]: reshape it to [2, 1] or [1, 2]",
        ),
        (pairs().forward(Operands::new(&x).mask(&array![[1, 0, 1]])), "mask has shape [1, 3]"),
        (pairs().forward(Operands::new(&x).mask(&array![[0.5]])), "mask holds 0.5"),
        (pairs().min_count(0).forward(&x), "min_count is 0, but must be at least 1"),
        (pairs().empty(-1).forward(&x), "empty is -1, which the result's uint8 cannot hold"),
        (pairs().empty(f64::NAN).forward(&x), "empty is NaN, which the result's uint8 cannot hold"),
        (pyramid().forward(Operands::new(&x).mask(&x)), "spatial pyramids take no mask"),
        (pyramid().skip_nan(true).forward(&x), "a spatial pyramid takes no skip_nan"),
    ] {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}
