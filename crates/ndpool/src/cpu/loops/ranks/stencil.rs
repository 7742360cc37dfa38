//! Offers the [stencils](super::median) of ranks.

use super::floats::{FloatMedian, MAX_FLOATS};
use super::median::{MAX_SORTED, Median};
use crate::cpu::loops::stencil::Stencils;
use crate::cpu::loops::stencil::chain::{SecondOperand, Taps};
use crate::cpu::numbers::dispatch::with_real;
use crate::cpu::numbers::order::Bits;
use crate::cpu::reducers::query::{MAX_COUNTED, RankQuery};
use crate::cpu::schedule::Scheduler;
use crate::cpu::tuning::{Choice, Cost};
use crate::geometry::{Axis, product};
use crate::ir::{Expr, Pass};
use crate::op::Type;

/// A quantile of up to 25 taps.
pub(crate) const SORTING_NETWORK: Choice = Choice("SortingNetwork");
/// The same of up to 9 floats, without keys.
pub(crate) const FLOAT_NETWORK: Choice = Choice("FloatNetwork");
/// A quantile of up to 255 taps, a bit at a time.
pub(crate) const BISECTION: Choice = Choice("Bisection");
/// A mode of few taps, each of which counts its equals.
pub(crate) const VOTE: Choice = Choice("Vote");

// A stencil's cost is in *rounds*: how often it goes over its taps, in effect.
/// A vote and a network take one round, and one more for each so many taps.
const VOTED_TAPS: f32 = 3.3;
const SORTED_TAPS: f32 = 23.0;
/// The rounds of the median of a small square, whose neighbours share their sorted columns.
const SQUARE_ROUNDS: f32 = 1.1;
/// The rounds for each byte of a key.
const BISECTION_ROUNDS: f32 = 6.0;
/// The rounds of a network of floats.
const FLOAT_ROUNDS: f32 = 1.0;

fn most_taps(pass: &Pass) -> usize {
    product(pass.axes.iter().map(Axis::max_cells)).min(pass.footprint.as_ref().map_or(usize::MAX, |own| own.area()))
}

fn all_taps(pass: &Pass, stencils: Stencils) -> Taps {
    let is_sequential = pass.axes.iter().all(|axis| axis.is_identity() || axis.unit_kernel().is_some());
    Taps::by_index(Stencils { is_sequential, ..stencils }, &pass.axes, &vec![0; pass.axes.len()])
        .within(pass.footprint.as_ref())
}

impl Scheduler<'_> {
    /// Finds a quantile among floats as they are, if they are few enough.
    pub fn rank_floats(&mut self, pass: &Pass, cells: &Expr, query: RankQuery) -> Option<()> {
        let (ty, taps) = (cells.ty(), most_taps(pass));
        let Type::Cell(real) = ty else { return None };
        let fits = (2..=MAX_FLOATS).contains(&taps) && query.network_keys(taps) <= MAX_FLOATS;
        if !ty.is_real() || !fits || query.masked || query.and_above {
            return None;
        }
        let stencils = with_real!(real, R => Stencils::across::<FloatMedian<R>>(self.isa));
        let taps = all_taps(pass, Stencils { effort: FLOAT_ROUNDS, query, ..stencils });
        let (cells, sinks) = (self.compile(cells), self.sinks(pass, &|_| None));
        self.rules.push(FLOAT_NETWORK);
        self.run_taps(&pass.axes, &cells, &[taps], SecondOperand::None, None, &sinks);
        Some(())
    }

    /// A stencil for these keys, with its cost and its choice, unless the windows have too many taps.
    pub fn rank_stencil<K: Bits>(&self, pass: &Pass, query: RankQuery) -> Option<(Cost, Choice, Taps)> {
        let (axes, taps) = (&pass.axes, most_taps(pass));
        let has_network = query.network_keys(taps.min(MAX_COUNTED)) <= MAX_SORTED;
        let sorts = has_network && self.tuning.allows(SORTING_NETWORK) && !self.tuning.forces(BISECTION);
        let of_five = |axis: &&Axis| axis.sliding().is_some_and(|own| (own.kernel, own.stride) == (5, 1));
        let shares_rows = taps == 25 && query.network_keys(taps) == taps && axes.iter().filter(of_five).count() == 2;
        let (choice, rounds) = match () {
            () if query.mode => (VOTE, taps as f32 / VOTED_TAPS + 1.0),
            () if sorts && shares_rows => (SORTING_NETWORK, SQUARE_ROUNDS),
            () if sorts => (SORTING_NETWORK, taps as f32 / SORTED_TAPS + 1.0),
            () => (BISECTION, BISECTION_ROUNDS * size_of::<K>() as f32),
        };
        // At an edge, where few of a large window's taps are left, the network is still the faster.
        let query = RankQuery { bisects: has_network && !sorts, ..query };
        let stencil = all_taps(pass, Stencils { effort: rounds, query, ..Stencils::across::<Median<K>>(self.isa) });
        let cost = || self.tuning.cost(choice, 0.0) + self.chain_stages(axes, std::slice::from_ref(&stencil)).cost;
        // No other loop takes windows of one cell.
        let only = Cost { penalty: i32::MIN / 4, cycles: 0.0 };
        (taps <= MAX_COUNTED).then(cost).map(|cost| (if taps == 1 { only } else { cost }, choice, stencil))
    }
}
