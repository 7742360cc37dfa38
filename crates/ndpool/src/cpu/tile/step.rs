//! A step: what one loop does to every tile of a pass.

use super::Tile;
use super::cursor::{Cursor, Loop};
use super::location::{Location, dim_order};
use super::nest::Nest;
use super::scratch::{StepCache, Workspace};
use crate::array::{PerAxis, Result};
use crate::cpu::tuning::Choice;

pub(crate) struct Step {
    pub action: Box<dyn Action>,
    pub src: Option<Location>,
    pub src2: Option<Location>,
    pub dst: Location,
    pub dst2: Option<Location>,
}

/// A loop, with all that it has been told about its pass.
pub(crate) trait Action: Send + Sync {
    fn name(&self) -> Choice;

    /// The dims that it pools, for `explain`.
    fn dims(&self) -> Vec<usize> {
        Vec::new()
    }

    fn writes(&self) -> Writes {
        Writes::LongRuns
    }

    /// Makes room in a thread's lists that grow with the windows, so that a lack of memory is an error.
    fn reserve(&self, _cache: &mut StepCache) -> Result<()> {
        Ok(())
    }

    /// The bytes of its own lists, for the cache of plans.
    fn bytes(&self) -> usize {
        0
    }

    /// Runs on one tile.
    ///
    /// # Safety
    /// `walk` is at this step's operands in `tile`. Each input holds what the steps before have written, and each result
    /// is valid for this thread to write.
    unsafe fn run(&self, tile: &Tile<'_>, walk: &mut Walk<'_>, workspace: &mut Workspace);
}

/// The arrays that an action can write straight to. Its results reach any other through a buffer.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Writes {
    Anywhere,
    /// Those of which a tile has long contiguous runs.
    LongRuns,
    /// Those that are contiguous from this dim on.
    Lines(usize),
    /// Those of which each tile is contiguous from this dim on, in long runs.
    DenseLines(usize),
    /// An array of another shape than the pass's windows, through which it finds its own way.
    Listed,
}

/// The way through a step's operands in one tile: where they start, and a loop over them for each dim.
pub(crate) struct Walk<'a> {
    pub step: &'a Step,
    /// The step's place in its pass.
    pub number: usize,
    pub at: Cursor,
    /// Their lengths are those of the step's result.
    pub loops: PerAxis<Loop>,
    /// What must be added to the entries of the last table that was written.
    pub table_offset: i64,
}

impl Walk<'_> {
    /// Fills `nest` with the loops of all dims but `except`, in the result's memory order.
    pub fn nest(&self, nest: &mut Nest, except: Option<usize>) {
        self.dims().filter(|&dim| Some(dim) != except).for_each(|dim| nest.push(self.loops[dim]));
    }

    /// In the result's memory order.
    pub fn dims(&self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        dim_order(self.loops.len(), self.step.dst.transposed_at)
    }
}
