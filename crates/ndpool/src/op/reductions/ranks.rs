//! `median`, `quantile` and `mode`. They need all of a window's cells at once, and so have no state to merge.

use super::definition::{Definition, Method, Rank, Ranks, Takes};
use super::options::Options;
use super::{Middle, QuantileMethod};
use crate::array::DType;
use crate::op::quantile::{Quantile, Rounding};

pub(super) const MEDIAN: Definition =
    Definition { options: &["median"], converts: true, ..Definition::new("median", |options, _| median(options)) };

pub(super) const QUANTILE: Definition = Definition {
    options: &["q", "method"],
    result_type: |options, input| match method(options) {
        QuantileMethod::Linear | QuantileMethod::Midpoint if !input.is_float() => DType::F64,
        _ => input,
    },
    converts: true,
    ..Definition::new("quantile", |options, _| match options.q.expect("that is checked first") {
        // The two rules agree there, and a median has faster loops.
        0.5 if options.as_scipy => quantile(0.5, QuantileMethod::Higher),
        q if options.as_scipy => Method::Rank(Ranks::One(Rank::Quantile(Quantile { q, rounding: Rounding::Share }))),
        q => quantile(q, method(options)),
    })
};

pub(super) const MODE: Definition =
    Definition { takes: Takes::Integers, ..Definition::new("mode", |_, _| Method::Rank(Ranks::One(Rank::Mode))) };

fn method(options: &Options) -> QuantileMethod {
    options.method.unwrap_or(QuantileMethod::Linear)
}

fn median(options: &Options) -> Method {
    let method = match options.middle.unwrap_or(Middle::Lower) {
        Middle::Lower => QuantileMethod::Lower,
        Middle::Upper => QuantileMethod::Higher,
        Middle::Midpoint => QuantileMethod::Midpoint,
    };
    quantile(0.5, method)
}

fn quantile(q: f64, method: QuantileMethod) -> Method {
    let one = |rounding| Ranks::One(Rank::Quantile(Quantile { q, rounding }));
    Method::Rank(match method {
        QuantileMethod::Linear => Ranks::Linear(q),
        QuantileMethod::Lower => one(Rounding::Down),
        QuantileMethod::Higher => one(Rounding::Up),
        QuantileMethod::Midpoint => Ranks::Midpoint(q),
        QuantileMethod::Nearest => one(Rounding::Nearest),
    })
}
