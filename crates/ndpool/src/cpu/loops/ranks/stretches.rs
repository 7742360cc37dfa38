//! Cuts a long line into stretches, and pools those as if they were planes. So the loops that have a window in each lane can take it.

use crate::cpu::loops::borders::BORDERS;
use crate::cpu::schedule::{Method, Scheduler};
use crate::cpu::tuning::Choice;
use crate::geometry::{Axis, product, window_shape};
use crate::ir::{Operation, Pass};

const STRETCHES: Choice = Choice("Stretches");

/// Enough to fill the widest vectors, and the fewest that are worth it.
const MOST: usize = 64;
const FEWEST: usize = 4;
/// A stretch has at least so many windows for each tap, which bounds its halo.
const WINDOWS_PER_TAP: usize = 8;
/// No such loop takes a longer window.
const LONGEST_KERNEL: usize = 1024;

pub(crate) const METHOD: Method = Method { choices: &[STRETCHES], write };

/// The only dim that a pass of ranks pools and its number of stretches, if the other dims would not fill a vector.
pub(super) fn long_line(pass: &Pass) -> Option<(usize, usize)> {
    let mut pooled = pass.axes.iter().enumerate().filter(|(_, axis)| !axis.is_identity());
    let (Some((dim, axis)), None, Operation::Rank { .. }) = (pooled.next(), pooled.next(), &pass.operation) else {
        return None;
    };
    let kernel = axis.unit_kernel().filter(|&kernel| kernel <= LONGEST_KERNEL && pass.footprint.is_none())?;
    let others = product(window_shape(&pass.axes)) / axis.count;
    let stretches = (MOST / others).min(axis.count / (WINDOWS_PER_TAP * kernel));
    (stretches >= FEWEST && pass.axes.len() < 8).then(|| (dim, 1 << stretches.ilog2()))
}

fn write(scheduler: &mut Scheduler<'_>, pass: &Pass) -> Option<()> {
    let (dim, stretches) = long_line(pass)?;
    if !pass.extensions()?.is_empty() || !pass.axes.iter().all(Axis::has_no_edges) {
        return None;
    }
    // Stretches that are an odd number of cells apart do not crowd into a few sets of the cache.
    let (count, windows) = (pass.axes[dim].count, (pass.axes[dim].count / stretches - 1) | 1);
    let rest = Some(stretches * windows..count).filter(|rest| !rest.is_empty()).map(|rest| pass.part(dim, rest));
    scheduler.rules.push(STRETCHES);
    for part in [pass.part(dim, 0..windows).repeated(dim, stretches)].iter().chain(&rest) {
        scheduler.pass_without(part, &[STRETCHES, BORDERS]);
    }
    Some(())
}
