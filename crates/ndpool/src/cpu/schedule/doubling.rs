//! How buffered doubling puts a window of stride 1 together from runs of 1, 4, 16 and more of its cells.

use super::loops::MAX_TAPS;
use crate::cpu::tuning::{CostTuning, ROUND_BYTES};
use crate::geometry::Axis;

/// The runs of one round that make a run of the next.
pub(crate) const RADIX: usize = 4;

#[derive(Clone, Debug)]
pub(crate) struct BufferedDoubling {
    /// How many times longer runs are made from shorter ones.
    pub rounds: usize,
    /// The runs that make a window: the round that made each, and the tap at which it starts.
    pub parts: Vec<(usize, usize)>,
}

impl BufferedDoubling {
    /// Whether it can pool an axis that has this many bytes at each position.
    pub fn suits(axis: &Axis, bytes: usize) -> bool {
        let fits = |extent: usize| extent.saturating_mul(bytes) <= ROUND_BYTES / 2;
        axis.sliding().is_some_and(|sliding| sliding.stride == 1 && sliding.kernel > MAX_TAPS && fits(sliding.extent()))
    }

    /// The cheapest for a kernel. Runs may overlap if the reduction is idempotent.
    pub fn new(kernel: usize, idempotent: bool, costs: &CostTuning) -> Self {
        let with_rounds = |rounds: usize| {
            let (mut parts, mut done) = (Vec::new(), 0);
            for round in (0..=rounds).rev() {
                let run = RADIX.pow(round as u32);
                while done + if idempotent { 1 } else { run } <= kernel {
                    parts.push((round, done.min(kernel - run)));
                    done += run;
                }
            }
            Self { rounds, parts }
        };
        let most = kernel.ilog(RADIX) as usize;
        let cost = |doubling: &Self| costs.doubling_round * doubling.rounds as f32 + doubling.parts.len() as f32;
        let [fewer, more] = [most - 1, most].map(with_rounds);
        if cost(&more) < cost(&fewer) { more } else { fewer }
    }
}
