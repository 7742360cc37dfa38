//! `median` and `mode`. They need all of a window's cells at once, and so have no state to merge.

use super::Middle;
use super::definition::{Context, Definition, Method, Rank, Takes};
use super::options::Options;

pub(super) const MEDIAN: Definition = Definition { options: &["median"], ..Definition::new("median", median) };

pub(super) const MODE: Definition =
    Definition { takes: Takes::Integers, ..Definition::new("mode", |_, _| Method::Rank(vec![Rank::Mode])) };

fn median(options: &Options, _: &Context) -> Method {
    Method::Rank(match options.middle.unwrap_or(Middle::Lower) {
        Middle::Lower => vec![Rank::LowerMedian],
        Middle::Upper => vec![Rank::UpperMedian],
        Middle::Midpoint => vec![Rank::LowerMedian, Rank::UpperMedian],
    })
}
