//! The loops. Each file or folder has all that there is to know of one: when it applies, what it costs, the scratch that
//! it needs, how it runs on a tile, its kernel, and its numbers. Costs are in cycles for each vector, unless they say otherwise.
//! They are fitted together, so that `bench/choices.py` finds the fastest plans chosen, and are only roughly true one by one.
//!
//! | loops | what they do |
//! |---|---|
//! | [`fold`] | merges the cells of each window, with a loop from the next two for each dim |
//! | [`stencil`] | reduce a short list of taps, the same for every result |
//! | [`scan`] | reduce windows of any size along one dim |
//! | [`fused`] | are stencils that also do the work of the maps around them |
//! | [`footprint`] | merges windows that are no boxes |
//! | [`bits`] | dilates and erodes bools that are packed into words |
//! | [`argmax`], [`scatter`] | choose a cell of each window, and follow the indices of those |
//! | [`ranks`] | find quantiles and modes |
//! | [`weighted`] | weigh each tap of a kernel, or of a table of windows |
//! | [`fractional`] | stores each plane's own choice of windows |
//! | [`borders`], [`unpad`] | serve padding modes |
//! | [`regions`], [`pyramid`] | run without passes, or with passes of their own |

pub(crate) mod argmax;
pub(crate) mod bits;
pub(crate) mod borders;
pub(crate) mod fold;
pub(crate) mod footprint;
pub(crate) mod fractional;
pub(crate) mod fused;
pub(crate) mod pyramid;
pub(crate) mod ranks;
pub(crate) mod regions;
pub(crate) mod scan;
pub(crate) mod scatter;
pub(crate) mod stencil;
pub(crate) mod unpad;
pub(crate) mod weighted;

use crate::cpu::schedule::maps::COUNTED_MEAN;
use crate::cpu::schedule::tiling::STAGGER;
use crate::cpu::schedule::{Loops, Machine, Method};
use crate::cpu::simd::Isa;
use crate::cpu::tile::copy::{NON_TEMPORAL, TRANSPOSE};
use crate::cpu::tile::pass::{CACHE_PROBE, PREFETCH};
use crate::cpu::tuning::{Choice, Tuning};

/// Of methods that cost the same, the first is taken.
const METHODS: &[Method] = &[
    fused::half_max::METHOD,
    fused::half_mean::METHOD,
    fused::mean::METHOD,
    fused::norm::METHOD,
    fused::byte_mean::METHOD,
    fused::narrow_sum::METHOD,
    bits::METHOD,
    argmax::direct::METHOD,
    argmax::runs::METHOD,
    fold::METHOD,
    argmax::sample::METHOD,
    argmax::collect::METHOD,
    scatter::METHOD,
    ranks::METHOD,
    ranks::stretches::METHOD,
    ranks::swapped::METHOD,
    weighted::sum::METHOD,
    weighted::area::METHOD,
    weighted::separable::METHOD,
    weighted::scipy::METHOD,
    weighted::running::METHOD,
    weighted::gradient::METHOD,
    unpad::METHOD,
    borders::METHOD,
];

impl Machine {
    /// This processor at some instruction set, with this thread's tuning.
    pub fn new(isa: Isa) -> Self {
        static LOOPS: Loops = Loops { methods: METHODS, store_fractional: fractional::store_chosen };
        Self { isa, tuning: Tuning::current(), loops: &LOOPS }
    }
}

impl Choice {
    /// Every choice.
    pub fn all() -> Vec<Self> {
        let of_methods = METHODS.iter().flat_map(|method| method.choices);
        let shared = [TRANSPOSE, STAGGER, COUNTED_MEAN, PREFETCH, CACHE_PROBE, NON_TEMPORAL, pyramid::halving::HALVING];
        stencil::CHOICES.iter().chain(scan::CHOICES).chain(of_methods).chain(&shared).copied().collect()
    }
}
