//! Runs a shared sorting network on a tile, a group of windows at a time.

use super::nest::{Cost, Nest};
use super::scratch::Workspace;
use super::tile::{Tile, Walk};
use crate::cpu::kernel::cursor::Loop;
use crate::cpu::kernel::loops::ranks::network::{NetworkArgs, SLOT_BYTES};
use crate::cpu::schedule::steps::NetworkStep;

impl Tile<'_> {
    /// # Safety
    /// `walk` is valid, with the tile's cells in its input and its windows in its result, in keys of `size` bytes.
    pub(super) unsafe fn network(
        &self,
        walk: &mut Walk,
        step: &NetworkStep,
        size: usize,
        workspace: &mut Workspace,
        number: usize,
    ) {
        let (&NetworkStep { dim, query, ref exchanges, .. }, room) =
            (step, workspace.buffer(step.room, step.slots * SLOT_BYTES));
        let sliding = |dim: usize| self.pass.axes[dim].sliding().expect("the windows slide");
        let cells = walk.loops.clone();
        walk.loops
            .iter_mut()
            .enumerate()
            .for_each(|(dim, level)| level.src = level.src.wrapping_mul(sliding(dim).stride as isize));
        let (along, mut nest) = (walk.loops[dim], Nest::default());
        walk.nest(&mut nest, Some(dim));
        let run = nest.pop_if(|run| [run.src, run.dst] == [size as isize; 2]);
        let Workspace { caches, prefetcher, checkpoint, .. } = workspace;
        let (inputs, mut listed_for) = (&mut caches[number].offsets, 0);
        for first in (0..along.len).step_by(step.results.len()) {
            let windows = step.results.len().min(along.len - first);
            if std::mem::replace(&mut listed_for, windows) != windows {
                // In a last group that is short, the windows that are missing read the last row that there is.
                let last_row = (windows - 1) * sliding(dim).stride + sliding(dim).kernel - 1;
                let offset = |(own, &tap): (usize, &usize)| {
                    (if own == dim { tap.min(last_row) } else { tap * sliding(own).dilation }) as isize * cells[own].src
                };
                inputs.clear();
                inputs.extend(step.inputs.iter().map(|taps| taps.iter().enumerate().map(offset).sum::<isize>()));
            }
            let (inputs, results, exchanges, result_stride) =
                (&inputs[..], &step.results[..windows], &exchanges[..], along.dst);
            let cost = Cost { lanes: step.kernels.fitting(run.len).lanes, cycles: exchanges.len() };
            nest.for_each_piece(
                walk.at.advanced(&along, first),
                [Loop::ONCE, Loop::ONCE, run],
                cost,
                checkpoint,
                |at, [.., run]| {
                    let args = NetworkArgs {
                        at,
                        len: run.len,
                        inputs,
                        exchanges,
                        results,
                        result_stride,
                        query,
                        room,
                        prefetcher,
                    };
                    // SAFETY: every window is whole, so each input is a cell of the tile. The room has been checked.
                    unsafe { step.kernels.fitting(run.len).call(&args) }
                },
            );
        }
    }
}
