//! The offsets of windows that span some time or distance.

use crate::array::{Error, Result, invalid, require, reserve};
use ndarray::Array2;
use std::fmt::Display;
use std::mem::MaybeUninit;

/// Which ends of a window belong to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Closed {
    #[default]
    Right,
    Left,
    Both,
    Neither,
}

/// A type of coordinates: `i64`, `u64` or `f64`.
pub trait Coordinate: Copy + PartialOrd + Display + sealed::Distances {}

mod sealed {
    pub trait Distances: Sized {
        fn is_length(&self) -> bool;
        /// What [`reaches`](Self::reaches) takes for a span, or for half of it, whose end may belong to it.
        fn reach(self, half: bool, closed: bool) -> Self;
        /// Whether a window that reaches so far from `self` has `other`, which lies after it or else before.
        fn reaches(self, other: Self, reach: Self, after: bool, closed: bool) -> bool;
    }
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Coordinate for $type {}

        impl sealed::Distances for $type {
            fn is_length(&self) -> bool {
                *self > 0
            }

            fn reach(self, half: bool, closed: bool) -> Self {
                (self - Self::from(!closed)) >> u8::from(half)
            }

            #[inline(always)]
            fn reaches(self, other: Self, reach: Self, after: bool, _: bool) -> bool {
                if after { other <= self.saturating_add(reach) } else { other >= self.saturating_sub(reach) }
            }
        }
    )*};
}

integers!(i64, u64);

impl Coordinate for f64 {}

impl sealed::Distances for f64 {
    fn is_length(&self) -> bool {
        *self > 0.0
    }

    fn reach(self, half: bool, _: bool) -> Self {
        if half { self / 2.0 } else { self }
    }

    #[inline(always)]
    fn reaches(self, other: Self, reach: Self, after: bool, closed: bool) -> bool {
        let distance = if after { other - self } else { self - other };
        // Infinities are no distance apart either.
        (distance < reach) | (closed & (distance == reach)) | (self == other)
    }
}

/// The [offsets](crate::Operands::offsets) of a window for each of some sorted coordinates, as pandas' `rolling` has them.
///
/// A window ends at its own row, and goes back by `span`. With `center` it goes half as far each way.
///
/// ```
/// use ndpool::{Closed, ndarray::array, rolling_offsets};
///
/// let seconds = [0i64, 1, 2, 10];
/// assert_eq!(rolling_offsets(&seconds, 2, false, Closed::Right)?, array![[0, 1], [0, 2], [1, 3], [3, 4]]);
/// # Ok::<(), ndpool::Error>(())
/// ```
pub fn rolling_offsets<T: Coordinate>(coordinates: &[T], span: T, center: bool, closed: Closed) -> Result<Array2<i64>> {
    let len = coordinates.len();
    let mut offsets: Vec<[i64; 2]> = reserve(len)?;
    write_rolling_offsets(coordinates, span, center, closed, &mut offsets.spare_capacity_mut()[..len])?;
    // SAFETY: each row has just been written.
    unsafe { offsets.set_len(len) };
    Ok(Array2::from_shape_vec((len, 2), offsets.into_flattened()).expect("there are two for each row"))
}

/// Writes a row of [`rolling_offsets`] for each coordinate.
pub fn write_rolling_offsets<T: Coordinate>(
    coordinates: &[T],
    span: T,
    center: bool,
    closed: Closed,
    rows: &mut [MaybeUninit<[i64; 2]>],
) -> Result<()> {
    assert_eq!(rows.len(), coordinates.len());
    require!(span.is_length(), "span is {span}, but must be above 0");
    let [left, right] = [Closed::Left, Closed::Right].map(|end| closed == end || closed == Closed::Both);
    let [back, ahead] = [left, right].map(|closed| span.reach(center, closed));
    let too_early = move |own: T, other| !own.reaches(other, back, false, left);
    let is_sorted = match (center, right) {
        (true, _) => {
            search(coordinates, rows, too_early, Some(move |own: T, other| own.reaches(other, ahead, true, right)))
        }
        (false, true) => search(coordinates, rows, too_early, None::<fn(T, T) -> bool>),
        (false, false) => search(coordinates, rows, too_early, Some(|own, other| other < own)),
    };
    if is_sorted { Ok(()) } else { Err(disorder(coordinates)) }
}

/// Writes each row's window, which ends with the last coordinate that it `holds`, or else with the row itself. Returns whether
/// the coordinates are sorted.
#[inline(always)]
fn search<T: Coordinate>(
    coordinates: &[T],
    rows: &mut [MaybeUninit<[i64; 2]>],
    too_early: impl Fn(T, T) -> bool,
    holds: Option<impl Fn(T, T) -> bool>,
) -> bool {
    // Each search waits for the one before, so several stretches of the rows take turns.
    let stretch = rows.len().div_ceil(STRETCHES);
    let (mut windows, mut is_sorted) = ([[0; 2]; STRETCHES], true);
    for step in 0..stretch {
        for (number, [start, stop]) in windows.iter_mut().enumerate() {
            // The last row may be done more than once.
            let row = (number * stretch + step).min(rows.len() - 1);
            let own = coordinates[row];
            is_sorted &= coordinates[row.saturating_sub(1)] <= own;
            *start = advance(coordinates, *start, |other| too_early(own, other));
            *stop = holds.as_ref().map_or(row + 1, |holds| advance(coordinates, *stop, |other| holds(own, other)));
            rows[row].write([*start as i64, *stop as i64]);
        }
    }
    is_sorted
}

const STRETCHES: usize = 3;
/// A search looks at so many coordinates at once. It seldom needs more, so its branch is well predicted.
const AT_ONCE: usize = 4;

/// The first place from `at` on whose coordinate does not pass. None after that one does.
#[inline(always)]
fn advance<T: Copy>(coordinates: &[T], mut at: usize, passes: impl Fn(T) -> bool) -> usize {
    while let Some(next) = coordinates[at..].first_chunk::<AT_ONCE>() {
        let passed = next.iter().map(|&other| usize::from(passes(other))).sum::<usize>();
        at += passed;
        if passed < AT_ONCE {
            return at;
        }
    }
    at + coordinates[at..].iter().take_while(|&&other| passes(other)).count()
}

/// Names the first coordinate that is out of order.
fn disorder<T: Coordinate>(coordinates: &[T]) -> Error {
    let follows = |at: usize| coordinates[at.saturating_sub(1)] <= coordinates[at];
    let at = (0..coordinates.len()).find(|&at| !follows(at)).unwrap_or(0);
    let (own, before) = (coordinates[at], at.saturating_sub(1));
    match own.partial_cmp(&own) {
        None => invalid!("coordinates[{at}] is {own}, so it lies in no window"),
        Some(_) => invalid!("coordinates must be sorted, but coordinates[{at}] is below coordinates[{before}]"),
    }
}
