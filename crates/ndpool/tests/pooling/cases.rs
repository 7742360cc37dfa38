//! Seeded random shapes, windows, layouts and cells.

use crate::oracle::{self, Filter, Rule};
use fastrand::Rng;
use ndarray::{ArrayD, Axis, Slice};
use ndpool::raw::{Job, Team};
use ndpool::{Bins, Element, Padding, PaddingMode, Pool, Reduction, Window, bf16, f16};
use std::cell::Cell;
use std::fmt::Debug;

/// An element type, as the tests need to know it.
pub trait Number: Element + PartialOrd + Debug {
    /// The types of its sums and its means.
    type Sum: Number;
    type Mean: Number;
    /// The spacing of floats at 1, and 0 for integers.
    const EPSILON: f64 = 0.0;
    /// The largest finite value.
    const LARGEST: f64;

    fn real(self) -> f64;
    fn whole(self) -> i128;
    /// Rounds a float, and saturates an integer.
    fn of(value: f64) -> Self;
    fn saturate(value: i128) -> Self;
    fn random(rng: &mut Rng) -> Self;
}

macro_rules! integers {
    ($($type:ident $sum:ident),*) => {$(
        impl Number for $type {
            type Sum = $sum;
            type Mean = Self;
            const LARGEST: f64 = Self::MAX as f64;
            fn real(self) -> f64 { self as f64 }
            fn whole(self) -> i128 { self.into() }
            fn of(value: f64) -> Self { value as Self }
            fn saturate(value: i128) -> Self { value.clamp(Self::MIN.into(), Self::MAX.into()) as Self }
            fn random(rng: &mut Rng) -> Self { rng.$type(..) }
        }
    )*};
}

integers!(u8 u64, u16 u64, u32 u64, u64 u64, i8 i64, i16 i64, i32 i64, i64 i64);

macro_rules! floats {
    ($($type:ident $epsilon:expr, $largest:expr, $of:expr;)*) => {$(
        impl Number for $type {
            type Sum = Self;
            type Mean = Self;
            const EPSILON: f64 = $epsilon;
            const LARGEST: f64 = $largest;
            fn real(self) -> f64 { self.into() }
            fn whole(self) -> i128 { unreachable!() }
            fn of(value: f64) -> Self { $of(value) }
            fn saturate(_: i128) -> Self { unreachable!() }
            fn random(rng: &mut Rng) -> Self { Self::of(rng.f64() * 4.0 - 2.0) }
        }
    )*};
}

floats! {
    f16 f16::EPSILON.to_f64_const(), f16::MAX.to_f64_const(), f16::from_f64;
    bf16 bf16::EPSILON.to_f64_const(), bf16::MAX.to_f64_const(), bf16::from_f64;
    f32 f32::EPSILON as f64, f32::MAX as f64, |value| value as f32;
    f64 f64::EPSILON, f64::MAX, |value| value;
}

impl Number for bool {
    type Sum = i64;
    type Mean = f64;
    const LARGEST: f64 = 1.0;

    fn real(self) -> f64 {
        u8::from(self).into()
    }

    fn whole(self) -> i128 {
        self.into()
    }

    fn of(value: f64) -> Self {
        value > 0.0
    }

    fn saturate(value: i128) -> Self {
        value > 0
    }

    fn random(rng: &mut Rng) -> Self {
        rng.bool()
    }
}

#[derive(Clone, Debug)]
pub struct Case {
    pub shape: Vec<usize>,
    pub rules: Vec<Rule>,
    /// The axes from outermost to innermost in memory.
    pub order: Vec<usize>,
    /// For each axis, the distance between its cells in the array that is sliced to make the input.
    pub steps: Vec<isize>,
    pub filter: Filter,
}

pub fn signed(axes: &[usize]) -> impl Iterator<Item = isize> {
    axes.iter().map(|&axis| axis as isize)
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Lengths just under, at and over the lane counts and the tiles' powers of two.
fn length(rng: &mut Rng, most: usize) -> usize {
    let near = 1usize << rng.u32(0..=most.ilog2());
    if rng.u8(..4) == 0 { rng.usize(1..=most) } else { (near + rng.usize(..4)).saturating_sub(1).clamp(1, most) }
}

fn sliding(rng: &mut Rng, n: i64, ceil: bool) -> Rule {
    let (small, medium, any) = (rng.i64(1..=4), rng.i64(5..=20), rng.i64(1..=n));
    let k = pick(rng, &[2, 3, small, small, medium, any]);
    let s = pick(rng, &[1, 1, 2, 2, k, small + 1, any]);
    let d = pick(rng, &[1, 1, 1, 1, 1, 2, 3, medium]);
    let reach = d * (k - 1);
    let uneven = (rng.i64(0..=reach), rng.i64(0..=reach));
    let (before, after) = pick(rng, &[(0, 0), (reach / 2, reach / 2), uneven]);
    Rule::Sliding { k, s, d, before, after, ceil }
}

impl Case {
    /// A case that the contract accepts, with at most `cells` cells, and not too slow for the oracle.
    pub fn random(rng: &mut Rng, cells: usize) -> Self {
        loop {
            let rank = pick(rng, &[1, 2, 2, 3, 3, 4, 4, 5]);
            let mut shape = vec![];
            for left in (0..rank).rev() {
                let room = cells / shape.iter().product::<usize>();
                shape.push(length(rng, if left == 0 { room } else { room.isqrt() * 2 }.min(room)));
            }
            rng.shuffle(&mut shape);

            let (kind, ceil, bins) = (rng.u8(..6), rng.bool(), pick(rng, &[Bins::Cover, Bins::Partition, Bins::Block]));
            let rule = |&n: &usize| match kind {
                _ if rng.u8(..5) < 2 => Rule::Keep,
                0 => Rule::Adaptive(1, bins),
                1 => Rule::Adaptive(length(rng, n + n / 2 + 2) as i64, bins),
                _ => sliding(rng, n as i64, ceil),
            };
            let rules: Vec<Rule> = shape.iter().map(rule).collect();

            let mut order: Vec<usize> = (0..rank).collect();
            if rng.bool() {
                rng.shuffle(&mut order);
            }
            let sliced = rng.u8(..4) == 0;
            let steps = (0..rank).map(|_| if sliced { pick(rng, &[1, 1, -1, 2, -2]) } else { 1 }).collect();
            let case = Self { shape, rules, order, steps, filter: Filter::default() };
            if !case.axes().is_empty() && case.work(12 * cells).is_some() {
                return case;
            }
        }
    }

    /// Like [`random`](Self::random), with padding modes, a footprint or both. Padding may be far wider than its axis.
    pub fn random_filter(rng: &mut Rng, cells: usize) -> Self {
        use PaddingMode::*;
        loop {
            let (mut case, kind) = (Self::random(rng, cells), rng.u8(..3));
            let (mut taps, modes) = (1, [None, Some(Constant), Some(Edge), Some(Reflect), Some(Symmetric), Some(Wrap)]);
            for (rule, &n) in case.rules.iter_mut().zip(&case.shape) {
                let mode = pick(rng, &modes).filter(|_| kind > 0);
                let Rule::Sliding { k, s, before, after, .. } = rule else {
                    case.filter.modes.push(None);
                    continue;
                };
                if mode.is_some() && rng.u8(..3) == 0 {
                    let wide = 3 * n.min(12) as i64;
                    (*before, *after) = (rng.i64(0..=wide), rng.i64(0..=wide));
                    *k += rng.i64(0..=(*before + *after).min(8));
                }
                *s = pick(rng, &[1, *s]);
                taps *= *k as usize;
                case.filter.modes.push(mode);
            }
            if case.rules.iter().any(|rule| matches!(rule, Rule::Adaptive(..))) || case.work(16 * cells).is_none() {
                continue;
            }
            if case.filter.modes.contains(&Some(Constant)) {
                case.filter.constant = pick(rng, &[0.0, 1.0]);
            }
            let share = pick(rng, &[0.1, 0.5, 0.9, 0.98]);
            let mut footprint: Vec<bool> = (0..taps).map(|_| rng.f64() < share).collect();
            footprint[rng.usize(..taps)] = true;
            case.filter.footprint = (kind < 2).then_some(footprint);
            return case;
        }
    }

    /// Like [`random`](Self::random), with offsets along one axis: short windows, long ones or a mix, which lie side by
    /// side, or else overlap and leave gaps.
    pub fn random_offsets(rng: &mut Rng, cells: usize) -> Self {
        let mut case = Self::random(rng, cells);
        if rng.u8(..3) == 0 {
            case = Self::dense(&[pick(rng, &[1, 1, 2]), length(rng, cells / 2)], &[Rule::Keep; 2]);
        }
        let axis = (0..case.shape.len()).max_by_key(|&axis| case.shape[axis] * rng.usize(..4)).unwrap();
        let n = case.shape[axis] as i64;
        case.rules = (0..case.shape.len()).map(|own| if own == axis { Rule::Offsets } else { Rule::Keep }).collect();
        let (least, usual, long) = (rng.i64(0..2), pick(rng, &[1, 2, 6, 40, n]), pick(rng, &[0.0, 0.0, 0.02]));
        let step = |rng: &mut Rng| if rng.f64() < long { rng.i64(0..=n / 2) } else { rng.i64(least..=usual) };
        let (are_side_by_side, reach) = (rng.bool(), pick(rng, &[1, 5, 30, 200]));
        let (mut start, mut stop, mut work) = (step(rng).min(n / 4), 0, 0);
        while start <= n && work < 30 * n {
            let next = start + step(rng);
            stop = if are_side_by_side { next } else { stop.max(start + rng.i64(least..=reach)) }.min(n);
            case.filter.offsets.push([start, stop]);
            work += 1 + stop - start;
            start = next + i64::from(next >= n && least > 0);
        }
        case
    }

    /// Its offsets, if it has any, in the shorter form if they lie side by side.
    pub fn offsets(&self) -> Option<ArrayD<i64>> {
        let pairs = &self.filter.offsets;
        let bounds = [pairs.first()?[0]].into_iter().chain(pairs.iter().map(|pair| pair[1]));
        Some(match pairs.windows(2).all(|two| two[0][1] == two[1][0]) {
            true => ndarray::Array::from_iter(bounds).into_dyn(),
            false => ndarray::arr2(pairs).into_dyn(),
        })
    }

    /// What `reduce` makes of each window, as in [`oracle::filter`].
    pub fn oracle<R>(&self, reduce: impl FnMut(&[oracle::Cell], usize) -> R) -> ArrayD<R> {
        oracle::filter(&self.shape, &self.rules, &self.filter, reduce).unwrap()
    }

    /// The number of its cells.
    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    /// The cells of all windows together, if the windows are valid and there are at most `limit`.
    fn work(&self, limit: usize) -> Option<usize> {
        self.rules.iter().zip(&self.shape).enumerate().try_fold(1, |work, (axis, (&rule, &n))| {
            if matches!(rule, Rule::Sliding { k, s, .. } if (n as i64 + 2 * k) / s * k > limit as i64) {
                return None;
            }
            let mode = self.filter.modes.get(axis).copied().flatten();
            let cells: usize = oracle::lines(rule, n, mode)?.iter().map(|line| line.cells.len()).sum();
            Some(work * cells).filter(|&work| work <= limit)
        })
    }

    pub fn dense(shape: &[usize], rules: &[Rule]) -> Self {
        Self {
            shape: shape.into(),
            rules: rules.into(),
            order: (0..shape.len()).collect(),
            steps: vec![1; shape.len()],
            filter: Filter::default(),
        }
    }

    pub fn axes(&self) -> Vec<usize> {
        (0..self.shape.len()).filter(|&axis| !matches!(self.rules[axis], Rule::Keep)).collect()
    }

    pub fn window(&self) -> Window {
        let (mut sizes, mut strides, mut dilations, mut pads) = (vec![], vec![], vec![], vec![]);
        let (mut ceil_mode, mut adaptive) = (false, None);
        for rule in &self.rules {
            match *rule {
                Rule::Keep => {}
                Rule::Offsets => return Window::offsets(self.filter.offsets.len()),
                Rule::Sliding { k, s, d, before, after, ceil } => {
                    sizes.push(k as usize);
                    strides.push(s as usize);
                    dilations.push(d as usize);
                    pads.push((before as usize, after as usize));
                    ceil_mode = ceil;
                }
                Rule::Adaptive(m, bins) => {
                    sizes.push(m as usize);
                    adaptive = Some(bins);
                }
            }
        }
        let window = match (adaptive, &self.filter.footprint) {
            (Some(bins), _) => return Window::adaptive(sizes).bins(bins),
            (_, Some(footprint)) => Window::footprint(&ArrayD::from_shape_vec(sizes, footprint.clone()).unwrap()),
            _ => Window::sliding(sizes),
        };
        let window = window.stride(strides).dilation(dilations).padding(Padding::Explicit(pads)).ceil_mode(ceil_mode);
        match &self.filter.modes[..] {
            [] => window,
            modes => {
                window.padding_mode(self.axes().iter().map(|&axis| modes[axis])).padding_value(self.filter.constant)
            }
        }
    }

    pub fn pool(&self, reduction: Reduction) -> Pool {
        Pool::new(reduction, self.window()).axes(signed(&self.axes()))
    }

    /// Cells in row-major order: all different, or full of ties, or with NaNs, infinities and zeros of both signs, or
    /// with values so huge that their sums overflow. Constant padding follows them, as the oracle expects.
    pub fn cells<T: Number>(&self, rng: &mut Rng) -> Vec<T> {
        let (flavour, rarity) = (rng.u8(..4), pick(rng, &[3, 40, 2000]));
        // The lowest value alone is a common mark for missing data.
        let huge = pick::<&[f64]>(rng, &[&[-1.0], &[-1.0, -0.4, 0.7, 1.0], &[1.0, 1.0, 1.0, f64::NEG_INFINITY]]);
        let cell = |_| match flavour {
            0 => T::of(pick(rng, &[-1.0, -0.0, 0.0, 1.0, 2.0])),
            1 if rng.u32(..rarity) == 0 => T::of(pick(rng, &[f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY])),
            2 if rng.u32(..rarity) < 20 => T::of(pick(rng, huge) * T::LARGEST),
            _ => T::random(rng),
        };
        let constants = if self.filter.modes.contains(&Some(PaddingMode::Constant)) { self.size() } else { 0 };
        (0..self.size()).map(cell).chain(std::iter::repeat_n(T::of(self.filter.constant), constants)).collect()
    }

    /// Row-major `cells` as an array in this case's layout. What lies in its gaps would spoil any result that read it.
    pub fn array<T: Number>(&self, cells: &[T]) -> ArrayD<T> {
        let stored: Vec<usize> =
            self.order.iter().map(|&axis| self.shape[axis] * self.steps[axis].unsigned_abs()).collect();
        let place = |axis| self.order.iter().position(|&other| other == axis).unwrap();
        let places: Vec<usize> = (0..self.shape.len()).map(place).collect();
        let mut array =
            ArrayD::from_elem(stored, T::of(if T::EPSILON > 0.0 { f64::NAN } else { 1e30 })).permuted_axes(places);
        for (axis, &step) in self.steps.iter().enumerate() {
            array.slice_axis_inplace(Axis(axis), Slice::new(0, None, step));
        }
        array.assign(&ndarray::ArrayView::from_shape(self.shape.clone(), &cells[..self.size()]).unwrap());
        array
    }
}

/// Panics at the first cell that `agrees` rejects, and says where it is.
#[track_caller]
pub fn compare<A: Debug, B: Debug>(
    got: &ArrayD<A>,
    want: &ArrayD<B>,
    context: &dyn Debug,
    agrees: impl Fn(&A, &B) -> bool,
) {
    assert_eq!(got.shape(), want.shape(), "{context:?}");
    if let Some(wrong) = got.iter().zip(want).position(|(got, want)| !agrees(got, want)) {
        let (at, got) = got.indexed_iter().nth(wrong).unwrap();
        panic!("at {at:?}: got {got:?}, want {:?}\n{context:?}", want[&at]);
    }
}

/// Whether `got` is within `slack` of `want`, or just as infinite or NaN.
pub fn close(got: f64, want: f64, slack: f64) -> bool {
    got == want || (got.is_nan() && want.is_nan()) || (want.is_finite() && (got - want).abs() <= slack)
}

/// Runs `check`, which compares results of [`alone_and_in_a_team`]. Fails unless some call had many workers.
#[track_caller]
pub fn with_many_workers(check: impl FnOnce()) {
    MOST_WORKERS.set(0);
    check();
    assert!(MOST_WORKERS.get() >= 5, "no call had more than {} workers", MOST_WORKERS.get());
}

thread_local!(static MOST_WORKERS: Cell<usize> = const { Cell::new(0) });

/// The results of `run` on one thread, and on more threads than the machine need have cores.
pub fn alone_and_in_a_team<R>(run: impl Fn() -> R) -> [R; 2] {
    fn on_new_threads(workers: usize, job: Job<'_>) {
        MOST_WORKERS.set(MOST_WORKERS.get().max(workers));
        // The last starts first, so that the tiles run in another order even on one core.
        std::thread::scope(|scope| (0..workers).rev().for_each(|worker| _ = scope.spawn(move || job(worker))));
    }
    [1, 13].map(|threads| Team { threads, run: on_new_threads }.install(&run))
}

/// The tuning that takes the choices of these names wherever it can.
pub fn forcing<'a>(names: impl IntoIterator<Item = &'a str>) -> ndpool::raw::Tuning {
    let named = |name| ndpool::raw::Choice::all().into_iter().find(|choice| choice.name() == name).expect(name);
    ndpool::raw::Tuning { forced: names.into_iter().map(named).collect(), ..Default::default() }
}
