//! The maps of sums and means: into an accumulator, division, and back out with one rounding.

use crate::cpu::numbers::byte_divisor::ByteDivisor;
use crate::cpu::numbers::cell::{Cell, Integer};
use crate::cpu::numbers::real::{Accumulator, Real};
use crate::cpu::simd::Vector;
use crate::cpu::tile::map::{Cellwise, Constants, cellwise};
use crate::op::SHRINK;
use half::f16;
use std::marker::PhantomData;

/// [`Widen`] and [`Narrow`] between `f16` and `f32`, which x86-64 has instructions for.
macro_rules! halves {
    ($($name:ident $src:ident $dst:ident $narrow:literal;)*) => {$(
        pub(crate) struct $name;

        impl Cellwise for $name {
            type Src = $src;
            type Src2 = ();
            type Dst = $dst;

            #[inline(always)]
            fn apply(cell: $src, _: (), _: &Constants) -> $dst { Cell::from_real(Cell::to_f32(cell)) }
            #[inline(always)]
            unsafe fn at_once<V: Vector>(src: *const u8, dst: *mut u8) -> bool {
                // SAFETY: both functions need as many cells as `V` has `f32`s.
                unsafe { V::convert_halves::<$narrow>(src, dst) }
            }
        }
    )*};
}

halves! {
    WidenHalf f16 f32 false;
    NarrowHalf f32 f16 true;
}

/// Copies integers, and reports any that is outside the [bounds](crate::cpu::tile::map::Map::bounds).
macro_rules! within {
    ($($name:ident $unsigned:ident;)*) => {$(
        pub(crate) struct $name;

        impl Cellwise for $name {
            type Src = $unsigned;
            type Src2 = ();
            type Dst = $unsigned;

            #[inline(always)]
            fn apply(cell: $unsigned, _: (), _: &Constants) -> $unsigned { cell }
            /// One below the bounds wraps round to above them, whether it is signed or not.
            #[inline(always)]
            fn out_of_range(cell: $unsigned, constants: &Constants) -> bool {
                cell.wrapping_sub(constants.integer as $unsigned) > constants.span as $unsigned
            }
        }
    )*};
}

within! {
    Within u64;
    WithinWide u128;
}

/// Copies reals, and reports any that is not above 0.
pub(crate) struct Positive<R>(PhantomData<R>);

impl<R: Real> Cellwise for Positive<R> {
    type Src = R;
    type Src2 = ();
    type Dst = R;

    #[inline(always)]
    fn apply(cell: R, _: (), _: &Constants) -> R {
        cell
    }

    #[inline(always)]
    fn out_of_range(cell: R, _: &Constants) -> bool {
        cell <= R::ZERO
    }
}

/// A type that C can cast an `f64` to.
pub(crate) trait CastTo: Cell {
    fn cast(real: f64) -> Self;
}

impl CastTo for f32 {
    #[inline(always)]
    fn cast(real: f64) -> Self {
        real as Self
    }
}

/// As x86-64 does it: through an integer of 32 or 64 bits, which wraps.
macro_rules! truncated {
    ($($through:ident: $($type:ident)*;)*) => {$($(
        impl CastTo for $type {
            #[inline(always)]
            fn cast(real: f64) -> Self {
                let limit = -($through::MIN as f64);
                let real = if real.abs() < limit { real } else { -limit };
                // SAFETY: it is a number, and in range. A cast that checks for that is not vectorised.
                unsafe { real.to_int_unchecked::<$through>() as Self }
            }
        }
    )*)*};
}

truncated! {
    i32: u8 i8 u16 i16 i32;
    i64: u32 u64 i64;
}

/// `sum / divisor` to the nearest integer, halves to even.
#[inline(always)]
fn rounded_quotient(sum: i128, divisor: i128) -> i128 {
    let (sum, divisor) = if divisor < 0 { (-sum, -divisor) } else { (sum, divisor) };
    let floor = sum.div_euclid(divisor);
    let rest = sum.rem_euclid(divisor);
    floor + i128::from(rest + (floor & 1) > divisor - rest)
}

cellwise! {
    /// Undoes [`SHRINK`] in a mean. One that only the rounding of its sum took past the largest float gets that float.
    Unshrink<R: Real>(mean: R, _: (), _) -> R {
        let (largest, epsilon) = R::LIMITS;
        let limit = largest * R::of(SHRINK);
        let barely = (mean.magnitude() > limit) & (mean.magnitude() <= limit + limit * epsilon * R::of(32u8));
        if barely { if mean < R::ZERO { -largest } else { largest } } else { mean * R::of(1.0 / SHRINK) }
    }
    FiniteOr<R: Real>(value: R, other: R, _) -> R { if value.magnitude() < R::HIGHEST { value } else { other } }

    Widen<T: Cell, R: Real>(cell: T, _: (), _) -> R { R::of(cell) }
    Narrow<R: Real, T: Cell>(cell: R, _: (), _) -> T { T::from_real(cell) }
    Cast<T: CastTo>(cell: f64, _: (), _) -> f64 { T::cast(cell).to_f64() }

    WidenByte(cell: u8, _: (), _) -> i16 { cell.into() }
    /// The integer constant is the bits of a [`ByteDivisor`].
    NarrowMean(sum: u16, _: (), constants) -> u8 {
        let divisor = ByteDivisor::from_bits(constants.integer);
        // It never is higher, but saying so keeps the compiler from narrowing each step on its own.
        (divisor.mean(sum) as i16).clamp(0, 255) as u8
    }

    Plus<R: Real>(cell: R, other: R, _) -> R { cell + other }
    Minus<R: Real>(cell: R, other: R, _) -> R { cell - other }
    Weigh<R: Real>(cell: R, weight: R, _) -> R { if weight == R::ZERO { R::ZERO } else { cell * weight } }

    /// Multiplies by the real constant.
    Scale<A: Accumulator>(cell: A, _: (), constants) -> A { cell.times(A::lift(Real::of(constants.real))) }
    /// Divides by the real constant. Multiplying by its reciprocal would miss exact answers, such as the mean of ones.
    Divide<A: Accumulator>(cell: A, _: (), constants) -> A { cell.over(A::lift(Real::of(constants.real))) }
    DivideEach<A: Accumulator>(cell: A, divisor: A::Real, _) -> A { cell.over(A::lift(divisor)) }

    WidenWrapping<T: Integer>(cell: T, _: (), _) -> i64 { cell.to_i128() as i64 }
    NarrowWrapping(cell: i128, _: (), _) -> i64 { cell as i64 }
    WidenExactly<T: Integer>(cell: T, _: (), _) -> i128 { cell.to_i128() }
    RealToExact<R: Real>(whole: R, _: (), _) -> i128 { (whole.to_f64() as i64).into() }
    /// Divides by the integer constant.
    DivideExactly<T: Integer>(cell: i128, _: (), constants) -> T { T::saturate(rounded_quotient(cell, constants.integer)) }
    /// An empty window's result is not used, but its divisor of 0 must not trap.
    DivideEachExactly<T: Integer>(cell: i128, divisor: i128, _) -> T { T::saturate(rounded_quotient(cell, divisor.max(1))) }
}
