//! How a window of stride 1 is put together from runs of 1, 4, 16 and more of its cells.

use super::route::MAX_TAPS;
use crate::geometry::Axis;

/// The runs that one of the next rung joins.
pub(crate) const RADIX: usize = 4;
/// The bytes that each rung works in: together they stay in the nearest cache.
pub(crate) const RUNG_BYTES: usize = 8192;

#[derive(Clone, Debug)]
pub(crate) struct Ladder {
    /// How many are made, above the cells themselves.
    pub rungs: usize,
    /// The runs that make a window: the rung of each, and the tap at which it starts.
    pub parts: Vec<(usize, usize)>,
}

impl Ladder {
    /// Whether an axis with this many bytes at each position can climb one.
    pub fn suits(axis: &Axis, bytes: usize) -> bool {
        let fits = |extent: usize| extent.saturating_mul(bytes) <= RUNG_BYTES / 2;
        axis.sliding().is_some_and(|sliding| sliding.stride == 1 && sliding.kernel > MAX_TAPS && fits(sliding.extent()))
    }

    /// The cheapest for a kernel. Runs may overlap if the reduction is idempotent.
    pub fn new(kernel: usize, idempotent: bool) -> Self {
        let ladder = |rungs: usize| {
            let (mut parts, mut done) = (Vec::new(), 0);
            for rung in (0..=rungs).rev() {
                let run = RADIX.pow(rung as u32);
                while done + if idempotent { 1 } else { run } <= kernel {
                    parts.push((rung, done.min(kernel - run)));
                    done += run;
                }
            }
            Self { rungs, parts }
        };
        let most = kernel.ilog(RADIX) as usize;
        [most - 1, most].map(ladder).into_iter().min_by_key(|ladder| 6 * ladder.rungs + ladder.parts.len()).unwrap()
    }
}
