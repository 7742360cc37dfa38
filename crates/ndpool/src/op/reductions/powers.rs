//! `lp` and `gem`: the root of a sum or a mean of powers.
//!
//! Powers overflow and underflow long before their roots do, so a run may be done again with more [`Precision`].

use super::definition::{Context, Definition, Field, Fold, Gradient, Method, Monoid, Overflow, Symbol, Takes, Term};
use super::extremes::extreme;
use super::options::{MAX_P, Options};
use super::sums::sum_of;
use crate::op::function::{Function, Power};
use crate::op::operand::Goal;
use crate::op::types::Type;

pub(super) const LP: Definition = Definition { options: &["p"], takes: Takes::Floats, ..Definition::new("lp", lp) };

pub(super) const GEM: Definition = Definition { name: "gem", options: &["p", "eps"], method: gem, ..LP };

/// The type that sums of powers are kept in.
pub(super) fn power_accumulator(context: &Context) -> Type {
    if context.precision.unbounded { Type::Unbounded } else { context.real().into() }
}

fn lp(options: &Options, context: &Context) -> Method {
    let power = Power { exponent: options.p.unwrap_or(2.0), floor: None };
    if power.exponent <= MAX_P {
        return root_of(power, |sum| sum, context);
    }
    let cell = context.real_cell();
    let magnitude =
        Field { of_cell: cell.clone().apply(Function::Magnitude), merge: Monoid::Max, neutral_cell: Some(0.0) };
    let signed = Term::from(Symbol::Sum(0)).join(Function::RaiseSlope(Power { exponent: 1.0, ..power }), cell);
    extreme(magnitude, context.real(), signed, context)
}

fn gem(options: &Options, context: &Context) -> Method {
    let power = Power { exponent: options.p.unwrap_or(3.0), floor: Some(options.eps.unwrap_or(1e-6)) };
    root_of(power, |sum| sum.join(Function::Divide, Symbol::Divisor(context.real().into())), context)
}

/// The root of a sum of powers, which `scaled` may turn into their mean.
fn root_of(power: Power, scaled: impl Fn(Term) -> Term, context: &Context) -> Method {
    let p = power.exponent;
    let real = context.real();
    let accumulator = power_accumulator(context);
    // With a floor, even 0 adds something.
    let field = |function| Field {
        neutral_cell: power.floor.is_none().then_some(0.0),
        ..sum_of(context.real_cell().apply(function))
    };
    let mut state = vec![field(Function::Raise(power, accumulator))];
    let total = scaled(Symbol::Field(0).into());
    let gradient = if context.goal == Goal::PGradient {
        state.push(field(Function::RaiseByExponent(power, accumulator)));
        let by_p = total.clone().join(Function::RootByExponent(p, real), scaled(Symbol::Field(1).into()));
        Gradient::Total(by_p.join(Function::Multiply, Symbol::Upstream))
    } else {
        let slope = scaled(total.clone().apply(Function::RootSlope(p))).join(Function::Multiply, Symbol::Upstream);
        let of_cell = Term::from(Symbol::Sum(0)).join(Function::RaiseSlope(power), context.real_cell());
        Gradient::ToAll { terms: vec![slope], merge: Monoid::Sum, of_cell }
    };
    let result = total.apply(Function::Root(p, real)).convert(context.output);
    Method::Fold(Fold { state, result, gradient, overflow: Overflow::InPowers })
}
