//! Each level of a multiscale pyramid is the source, pooled with the product of the factors so far.

use crate::cases::{Case, Number, alone_and_in_a_team, close, compare, pick, with_many_workers};
use crate::oracle::Rule;
use fastrand::Rng;
use ndarray::{Array1, Array2, ArrayD, array};
use ndpool::{Operands, Pool, Pyramid, Reduction, SimdLevel, Window, bf16, f16};

struct Levels {
    case: Case,
    /// For each level, and each axis of the array.
    factors: Vec<Vec<usize>>,
    mask: Option<ArrayD<bool>>,
    skip_nan: bool,
    min_count: usize,
}

impl Levels {
    fn random(rng: &mut Rng, cells: usize) -> Self {
        let (case, levels) = (Case::random(rng, cells), pick(rng, &[1, 2, 3, 6, 9]));
        let choices: &[usize] = if rng.bool() { &[2, 2, 2, 1] } else { &[1, 2, 2, 3, 4, 7, 40] };
        let factor =
            |_| (case.rules.iter()).map(|rule| if let Rule::Keep = rule { 1 } else { pick(rng, choices) }).collect();
        let factors = (0..levels).map(factor).collect();
        let whole = Self::whole(case, factors);
        if rng.bool() { whole } else { whole.with_masking(rng) }
    }

    fn whole(case: Case, factors: Vec<Vec<usize>>) -> Self {
        Self { case, factors, mask: None, skip_nan: false, min_count: 1 }
    }

    fn with_masking(self, rng: &mut Rng) -> Self {
        let shape: Vec<usize> = self.case.shape.iter().map(|&len| pick(rng, &[len, len, len, 1])).collect();
        let (masked, share) = (rng.u8(..4) > 0, pick(rng, &[0.05, 0.7]));
        let mask = masked.then(|| ArrayD::from_shape_fn(shape, |_| rng.f64() < share));
        Self { mask, skip_nan: rng.bool(), min_count: pick(rng, &[1, 1, 2, 5]), ..self }
    }

    fn check<T: Number, U: Number>(&self, cells: &[T], pool: impl Fn(Window) -> Pool) {
        let x = self.case.array(cells);
        let operands = || self.mask.iter().fold(Operands::new(&x), Operands::mask);
        let empty = if U::EPSILON > 0.0 { f64::NAN } else { 1.0 };
        let pool = |window| match pool(window).skip_nan(self.skip_nan) {
            pool if self.min_count == 1 && U::EPSILON > 0.0 => pool,
            pool => pool.min_count(self.min_count).empty(empty),
        };
        let largest = cells.iter().map(|cell| cell.real().abs()).filter(|cell| cell.is_finite()).fold(0.0, f64::max);
        let (mut kernel, mut wanted) = (vec![1; x.ndim()], vec![]);
        for factor in &self.factors {
            kernel = (0..x.ndim()).map(|axis| (kernel[axis] * factor[axis]).min(x.shape()[axis])).collect();
            let pool = pool(Window::sliding(kernel.clone()).ceil_mode(true));
            let scale = if pool.operator().is(Reduction::Sum) { kernel.iter().product::<usize>() as f64 } else { 1.0 };
            wanted.push((pool.forward_as::<U, _>(operands()), scale * largest));
        }
        for level in SimdLevel::supported() {
            let first = Pyramid::new(pool(Window::sliding(self.factors[0].clone())).simd_level(level));
            let pyramid = self.factors[1..].iter().cloned().fold(first, Pyramid::then).levels(wanted.len());
            let levels = pyramid.forward_as::<U, _>(operands());
            if wanted.iter().any(|(want, _)| matches!(want, Err(ndpool::Error::Overflow(_)))) {
                assert!(matches!(levels, Err(ndpool::Error::Overflow(_))), "{pyramid:?}");
                continue;
            }
            let levels = levels.unwrap();
            assert_eq!(levels.len(), wanted.len());
            for (got, (want, magnitude)) in levels.iter().zip(&wanted) {
                let adding = 32.0 * U::EPSILON.min(f32::EPSILON.into()) * magnitude;
                let agrees = |got: &U, want: &U| {
                    let slack = adding + U::EPSILON * want.real().abs();
                    // Whether a sum of huge cells overflows depends on its order. A mean does not, if its type is theirs.
                    let may_overflow = *magnitude > U::LARGEST && !(got.real() - want.real()).is_finite();
                    got == want || (U::EPSILON > 0.0 && (may_overflow || close(got.real(), want.real(), slack)))
                };
                compare(
                    got,
                    want.as_ref().unwrap(),
                    &(&self.case, self.mask.as_ref().map(ArrayD::shape), &pyramid, T::DTYPE, U::DTYPE),
                    agrees,
                );
            }
        }
    }

    fn check_all<T: Number>(&self, rng: &mut Rng) {
        let (cells, divisor) = (self.case.cells::<T>(rng), pick(rng, &[-3, 2, 1000]));
        self.check::<T, T>(&cells, Pool::max);
        self.check::<T, T>(&cells, Pool::min);
        self.check::<T, T::Mean>(&cells, Pool::mean);
        self.check::<T, T::Sum>(&cells, Pool::sum);
        self.check::<T, f32>(&cells, if rng.bool() { Pool::sum } else { Pool::mean });
        if T::Mean::EPSILON == 0.0 {
            self.check::<T, T>(&cells, |window| Pool::mean(window).divisor_override(divisor));
        }
    }
}

#[test]
fn random_pyramids_match_pooling_the_source() {
    let mut rng = Rng::with_seed(60);
    macro_rules! of_types {
        ($($type:ty),*) => { $(Levels::random(&mut rng, 6000).check_all::<$type>(&mut rng);)* };
    }
    for _ in 0..25 {
        of_types!(bool, u8, i8, u16, i16, u32, i32, u64, i64, f16, bf16, f32, f64);
    }
}

#[test]
fn large_sources_are_cut_into_blocks() {
    let mut rng = Rng::with_seed(62);
    for (shape, factor, levels) in [
        (&[600_001][..], &[2][..], 21),
        (&[1031, 523], &[2, 2], 11),
        (&[35, 131, 130], &[2, 2, 2], 8),
        (&[3, 515, 400], &[1, 2, 2], 4),
        (&[67, 69, 129], &[2, 2, 1], 5),
        (&[19, 20_001], &[2, 2], 5),
        (&[421, 433, 3], &[2, 2, 1], 6),
        (&[770, 701], &[3, 3], 4),
    ] {
        let case = Case::dense(shape, &vec![Rule::Keep; shape.len()]);
        let levels = Levels::whole(case, vec![factor.to_vec(); levels]);
        let cells: Vec<i16> = (0..shape.iter().product()).map(|_| rng.i16(..)).collect();
        levels.check::<i16, i16>(&cells, Pool::mean);
        levels.check::<u8, u8>(&cells.iter().map(|&cell| cell as u8).collect::<Vec<_>>(), Pool::mean);
        levels.check::<f32, f32>(&cells.iter().map(|&cell| cell.into()).collect::<Vec<_>>(), Pool::mean);
        levels.with_masking(&mut rng).check::<i16, i16>(&cells, if rng.bool() { Pool::mean } else { Pool::max });
    }
}

#[test]
fn sums_of_the_most_extreme_cells_do_not_overflow() {
    fn check<T: Number>() {
        for cell in [i128::MIN, i128::MAX].map(T::saturate) {
            let levels = Pyramid::new(Pool::mean(Window::sliding([2, 2]))).forward(&Array2::from_elem((70, 129), cell));
            assert!(levels.unwrap().iter().flatten().all(|&mean| mean == cell), "{cell:?}");
        }
    }
    [check::<u8>, check::<i8>, check::<u16>, check::<i16>, check::<u32>, check::<u64>, check::<i64>]
        .iter()
        .for_each(|check| check());
}

#[test]
fn rounding_does_not_pile_up() {
    // The mean of the first level's 0 and 1 would be 0.
    let levels = Pyramid::new(Pool::mean(Window::sliding([2]))).forward(&array![0u8, 1, 1, 1]).unwrap();
    assert_eq!(levels, [array![0, 1], array![1]]);
}

#[test]
fn other_reductions_go_back_to_the_source() {
    let x = Array1::from_iter((0..50).map(f64::from));
    let draw = |kernel| Pool::stochastic(Window::sliding([kernel]).ceil_mode(true)).training(true);
    let levels = Pyramid::new(draw(3)).forward(Operands::new(&x).seed(5)).unwrap();
    assert_eq!(levels, [3, 9, 27, 81].map(|kernel| draw(kernel).forward(Operands::new(&x).seed(5)).unwrap()));
}

#[test]
fn levels_do_not_depend_on_threads() {
    let mut rng = Rng::with_seed(63);
    let x = Array2::from_shape_fn((1500, 900), |_| rng.f32());
    let pyramid = Pyramid::new(Pool::mean(Window::sliding([2, 3])));
    with_many_workers(|| {
        let [one, several] = alone_and_in_a_team(|| pyramid.forward(&x).unwrap());
        assert!(one == several);
    });
}

#[test]
fn levels_end_where_nothing_shrinks() {
    let by = |factor: [usize; 2]| Pyramid::new(Pool::max(Window::sliding(factor)));
    for (why, pyramid, shape, want) in [
        ("the longest axis decides", by([2, 2]), (5, 2), &[(3, 1), (2, 1), (1, 1)][..]),
        ("a factor of 1 never ends", by([1, 3]), (5, 9), &[(5, 3), (5, 1)]),
        ("the last factor repeats", by([1, 2]).then([2, 1]), (4, 8), &[(4, 4), (2, 4), (1, 4)]),
        ("one cell has no levels", by([2, 2]), (1, 1), &[]),
        ("levels may go on past that", by([2, 2]).levels(2), (2, 2), &[(1, 1), (1, 1)]),
        ("a huge factor takes the whole axis", by([usize::MAX, 2]).levels(2), (3, 3), &[(1, 2), (1, 1)]),
    ] {
        let levels = pyramid.forward(&Array2::<u8>::zeros(shape)).unwrap();
        assert_eq!(levels.iter().map(Array2::dim).collect::<Vec<_>>(), want, "{why}");
    }
}

#[test]
fn refusals_name_the_argument() {
    let of = |window| Pyramid::new(Pool::mean(window));
    for (pyramid, message) in [
        (of(Window::sliding([2, 0])), "factor is [2, 0]"),
        (of(Window::sliding([2])), "factor covers 1 of the 2"),
        (of(Window::sliding([2, 2])).then([2, 2, 2]), "factor has 3 entries"),
        (of(Window::sliding([2, 2])).levels(1000), "levels is 1000"),
        (of(Window::sliding([2, 2]).stride([1])), "no stride, padding or dilation"),
        (of(Window::adaptive([2, 2])), "sliding windows"),
        (Pyramid::new(Pool::weighted(Window::sliding([2, 2]))), "cannot be weighted"),
    ] {
        let refusal = pyramid.forward(&Array2::<f32>::zeros((4, 4))).unwrap_err().to_string();
        assert!(refusal.contains(message), "{refusal}");
    }
}
