//! The sweeps of one kind of run, and their sharing among threads.

use super::dims::Dim;
use super::scratch::Scratch;
use super::sweep::Sweep;
use super::tile::{Arrays, Tile};
use crate::error::Result;
use crate::threads::{for_each_tile, num_threads};

/// The least work that is worth waking a thread for.
const CYCLES_PER_THREAD: f32 = 40_000.0;

pub(super) struct Program {
    pub dims: Vec<Dim>,
    pub sweeps: Vec<Sweep>,
}

impl Program {
    /// # Safety
    /// `arrays` are valid for the layouts that the program was made for. Its partials are ignored.
    pub unsafe fn run(&self, mut arrays: Arrays, scratch: &mut Scratch) -> Result<()> {
        let threads = num_threads()?;
        let workers =
            |sweep: &Sweep| ((sweep.cycles / CYCLES_PER_THREAD) as usize).clamp(1, threads.min(sweep.tiling.len()));
        // All that can fail comes before the first write.
        for (index, sweep) in self.sweeps.iter().enumerate() {
            scratch.prepare(sweep, workers(sweep))?;
            scratch.partials[index % 2].grow(sweep.partial)?;
            arrays.partials[index % 2] = scratch.partials[index % 2].start();
        }
        for sweep in &self.sweeps {
            for_each_tile(sweep.tiling.len(), workers(sweep), &|worker, tile| {
                // SAFETY: the caller vouches for the arrays, and each tile is handed out once.
                unsafe { Tile::run(sweep, &self.dims, &arrays, tile, &mut scratch.workspace(worker, sweep)) }
            });
        }
        Ok(())
    }
}
