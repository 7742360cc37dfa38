//! `stochastic`: in training a weighted sample of the positive cells, and otherwise the expectation of that.

use super::definition::{Context, Definition, Fold, Gradient, Method, Monoid, Overflow, Symbol, Takes, Term};
use super::options::Options;
use super::powers::power_accumulator;
use super::sums::sum_of;
use crate::op::function::{Function, Power};

pub(super) const STOCHASTIC: Definition =
    Definition { options: &["training"], takes: Takes::Floats, ..Definition::new("stochastic", stochastic) };

fn stochastic(options: &Options, context: &Context) -> Method {
    if options.training == Some(true) {
        return Method::Sample;
    }
    let power = |exponent| Power { exponent, floor: Some(0.0) };
    let sum =
        |exponent| sum_of(context.real_cell().apply(Function::Raise(power(exponent), power_accumulator(context))));
    let expectation = Term::from(Symbol::Field(1)).join(Function::Ratio(context.real()), Symbol::Field(0));

    // With `s` the sum of a window's positive cells and `y` its result, a positive cell `x` gets `dy * (2 * x - y) / s`.
    let share = Term::from(Symbol::Upstream).join(Function::Share, Symbol::Field(0));
    let terms = vec![share.clone(), share.join(Function::Multiply, expectation.clone())];
    let slope =
        |term, exponent| Term::from(Symbol::Sum(term)).join(Function::RaiseSlope(power(exponent)), context.real_cell());
    let of_cell = slope(0, 2.0).apply(Function::Scale(2.0)).join(Function::Subtract, slope(1, 1.0));

    Method::Fold(Fold {
        state: vec![sum(1.0), sum(2.0)],
        result: expectation.convert(context.output),
        gradient: Gradient::ToAll { terms, merge: Monoid::Sum, of_cell },
        overflow: Overflow::InPowers,
    })
}
