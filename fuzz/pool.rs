//! Turns bytes into options, a layout and cells, and compares results and gradients with the oracle.
//!
//! The generators and the checks are the tests' own. Here their random numbers are the fuzzer's bytes.

#![no_main]

// The tests ask `fastrand` for their `Rng`.
extern crate self as fastrand;

mod rng;

#[path = "../crates/ndpool/tests/pooling"]
#[allow(dead_code, unused_imports)]
mod tests {
    pub mod area;
    pub mod cases;
    pub mod filters;
    pub mod forward;
    pub mod gradients;
    pub mod masks;
    pub mod offsets;
    pub mod oracle;
    pub mod plans;
    pub mod random;
    pub mod ranks;
    pub mod regions;
    pub mod variance;
    pub mod weights;
}

use ndpool::{bf16, f16};
use rng::Rng;
use tests::cases::{Case, Number, pick};
use tests::*;

fn any_type<T: Number>(cells: usize, rng: &mut Rng) {
    if rng.u8(..7) == 0 {
        return offsets::check::<T>(&Case::random_offsets(rng, cells), rng);
    }
    if rng.u8(..3) == 0 {
        let check = pick(rng, &[filters::check::<T>, filters::check::<T>, weights::check::<T>]);
        return check(&Case::random_filter(rng, cells), rng);
    }
    let case = &Case::random(rng, cells);
    match rng.u8(..if T::EPSILON > 0.0 { 15 } else { 11 }) {
        0 | 1 => forward::check::<T>(case, rng),
        2 => masks::check::<T>(case, rng),
        3 => ranks::check::<T>(case, rng),
        4 => _ = random::check_fractional::<T>(case, rng),
        5 => plans::check_pyramid::<T>(case, rng),
        6 => plans::check_unpool::<T>(case, rng),
        7 => variance::check::<T>(case, rng),
        8 => area::check::<T>(case, rng),
        9 | 10 => weights::check::<T>(case, rng),
        11 => regions::check::<T>(rng),
        _ => gradients::check::<T>(case, rng),
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let rng = &mut Rng::of(bytes);
    let checks = [
        any_type::<f32>,
        any_type::<f64>,
        any_type::<f16>,
        any_type::<bf16>,
        any_type::<bool>,
        any_type::<u8>,
        any_type::<i8>,
        any_type::<u16>,
        any_type::<i16>,
        any_type::<u32>,
        any_type::<i32>,
        any_type::<u64>,
        any_type::<i64>,
    ];
    // Most tiles hold 32 KB, so only the largest size has several.
    let (check, cells) = (pick(rng, &checks), pick(rng, &[60, 200, 200, 1000, 1000, 3000, 3000, 30_000]));
    check(cells, rng);
});
