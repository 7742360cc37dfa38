//! The maps of the reductions that are sums of powers: `lp`, `gem`, and `stochastic` in evaluation.
//!
//! Their real constant is the exponent `p`. Where they read cells, the constant `floor` says how: as their magnitude
//! if there is none, and else as at least that.

use crate::cpu::numbers::real::{Accumulator, Real};
use crate::cpu::simd::Lane;
use crate::cpu::tile::map::{Cellwise, Constants, cellwise};
use std::marker::PhantomData;

/// A small whole exponent that is known when compiling, and so needs no `pow`.
pub(crate) trait Exponent {
    /// 0 for any other.
    const VALUE: u8;
}

pub(crate) struct Exactly<const P: u8>;
pub(crate) type Any = Exactly<0>;

impl<const P: u8> Exponent for Exactly<P> {
    const VALUE: u8 = P;
}

/// What is raised to the power. NaN stays.
#[inline(always)]
fn base<R: Real>(cell: R, constants: &Constants) -> R {
    let floor = R::of(constants.floor);
    let cell = if constants.has_floor { cell } else { cell.magnitude() };
    if cell < floor { floor } else { cell }
}

/// `base^(p - 1)`.
#[inline(always)]
fn lesser_power<A: Accumulator, P: Exponent>(base: A, p: f64) -> A {
    match P::VALUE {
        1 => A::lift(A::Real::of(1u8)),
        2 => base,
        3 => base.times(base),
        _ => base.pow(p - 1.0, 0.0),
    }
}

#[inline(always)]
fn root<A: Accumulator, P: Exponent>(sum: A, constants: &Constants) -> A {
    match P::VALUE {
        1 => sum,
        2 => sum.square_root(),
        _ => sum.pow(1.0 / constants.real, constants.reciprocal_residue),
    }
}

/// A quotient that is 0 where the divisor is.
#[inline(always)]
fn share<A: Accumulator>(part: A, whole: A) -> A {
    let quotient = part.over(whole);
    if whole.is_zero() { A::ZERO } else { quotient }
}

cellwise! {
    /// Only 0 gives 0, so that a sum of 0 cannot have underflowed.
    Raise<A: Accumulator, P: Exponent>(cell: A::Real, _: (), constants) -> A {
        let base = A::lift(base(cell, constants));
        let power = if P::VALUE == 0 { base.pow(constants.real, 0.0) } else { base.times(lesser_power::<A, P>(base, 0.0)) };
        if base.is_zero() { A::ZERO } else { power.kept_positive() }
    }
    Root<A: Accumulator, P: Exponent>(sum: A, _: (), constants) -> A::Real { root::<A, P>(sum, constants).lower() }

    /// The part of the gradient that belongs to a window: its result over its sum.
    Slope<A: Accumulator, P: Exponent>(sum: A, _: (), constants) -> A { share(root::<A, P>(sum, constants), sum) }
    Times<A: Accumulator>(value: A, factor: A::Real, _) -> A { value.times(A::lift(factor)) }
    /// Multiplies the sum of those by the part that belongs to a cell. That is 0 at 0, and below the floor.
    /// A cell in no window has a sum of 0, and gets 0 even if its own part is NaN or overflows.
    Chain<A: Accumulator, P: Exponent>(sum: A, cell: A::Real, constants) -> A::Real {
        let base = base(cell, constants);
        let gradient = sum.times(lesser_power::<A, P>(A::lift(base), constants.real)).lower();
        let flat = sum.is_zero() | (base == <A::Real>::ZERO) | (base > cell) & constants.has_floor;
        if flat { <A::Real>::ZERO } else if cell < <A::Real>::ZERO { -gradient } else { gradient }
    }

    /// The derivative of [`Raise`] by `p`.
    RaiseByP<A: Accumulator>(cell: A::Real, _: (), constants) -> A {
        let base = A::lift(base(cell, constants));
        let derivative = base.pow(constants.real, 0.0).times(A::lift(base.ln()));
        if base.is_zero() { A::ZERO } else { derivative }
    }
    /// The derivative of a result by `p`, from the means of [`Raise`] and of [`RaiseByP`].
    RootByP<A: Accumulator>(mean: A, derivative: A, constants) -> A::Real {
        let p = <A::Real>::of(constants.real);
        root::<A, Any>(mean, constants).lower() * ((share(derivative, mean).lower() - mean.ln() / p) / p)
    }

    /// The sum of squares over the sum, or the sum if that is infinite.
    Expectation<A: Accumulator>(squares: A, sum: A, _) -> A::Real {
        let quotient = share(squares, sum);
        if sum.is_infinite() { sum } else { quotient }.lower()
    }
    Share<A: Accumulator>(part: A::Real, sum: A, _) -> A { share(A::lift(part), sum) }
    ShareOf<R: Real>(whole: R, part: R, _) -> R { share(part, whole) }

    Magnitude<R: Real>(cell: R, _: (), _) -> R { cell.magnitude() }
}

/// A map of sums that also reports any that is [near the limits](Accumulator::is_near_limits) of its type.
pub(crate) struct Checked<F>(PhantomData<F>);

impl<F: Cellwise<Src: Accumulator>> Cellwise for Checked<F> {
    type Src = F::Src;
    type Src2 = F::Src2;
    type Dst = F::Dst;

    #[inline(always)]
    fn apply(sum: F::Src, src2: F::Src2, constants: &Constants) -> F::Dst {
        F::apply(sum, src2, constants)
    }

    #[inline(always)]
    fn out_of_range(sum: F::Src, _: &Constants) -> bool {
        sum.is_near_limits()
    }
}
