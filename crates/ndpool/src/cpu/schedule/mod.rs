//! The scheduler: from a program's passes to the steps that run on each tile.
//!
//! For each pass, [`loops`] chooses the loops by their estimated cost, [`tiling`] the tiles, and the [`writer`] writes the
//! [`steps`]. Every fast path is a named [`Choice`], and every number is in [`Tuning`].

mod area;
mod argmax;
mod bytes;
pub(crate) mod cascade;
pub(crate) mod chords;
pub(crate) mod doubling;
mod explain;
mod folds;
mod footprints;
mod fusion;
pub(crate) mod groups;
pub(crate) mod loops;
mod maps;
mod network;
mod padding;
mod ranks;
mod scatter;
mod shared_network;
mod size;
mod split;
pub(crate) mod steps;
mod taps;
mod tiling;
mod weighted;
mod writer;

use crate::cpu::floats::HAS_FLAGS;
use crate::cpu::kernel::loops::transpose::Copier;
use crate::cpu::schedule::steps::TiledPass;
use crate::cpu::schedule::writer::Access;
use crate::cpu::simd::Isa;
use crate::cpu::tuning::{Choice, Tuning};
use crate::ir::{Declarations, Detects, Expr, Operation, Pass, Program};
use crate::op::{Function, Tree};
use std::sync::Arc;

/// What a schedule is made for.
#[derive(Clone)]
pub(crate) struct Machine {
    pub isa: Isa,
    pub tuning: Arc<Tuning>,
}

/// A program, scheduled.
pub(crate) struct Executable {
    pub passes: Vec<TiledPass>,
    /// The program's arrays, and the temporaries that the scheduler has added.
    pub arrays: Declarations,
    pub tuning: Arc<Tuning>,
}

impl Machine {
    pub fn schedule(&self, program: &Program) -> Executable {
        let mut scheduler = Scheduler {
            isa: self.isa,
            tuning: &self.tuning,
            arrays: program.arrays.clone(),
            passes: Vec::new(),
            rules: Vec::new(),
        };
        for pass in &program.passes {
            let first = scheduler.passes.len();
            scheduler.pass(pass);
            for tiled in &mut scheduler.passes[first..] {
                tiled.detects = detects(pass);
                tiled.refusal.clone_from(&pass.refusal);
            }
        }
        Executable { passes: scheduler.passes, arrays: scheduler.arrays, tuning: Arc::clone(&self.tuning) }
    }
}

/// What the processor's flags must watch for in a pass. Where it sums powers, only they tell an overflow from an infinite cell.
fn detects(pass: &Pass) -> Option<Detects> {
    fn raises(values: &Expr) -> bool {
        matches!(values, Tree::Apply(function, cells, _) if matches!(function, Function::Raise(..)) || raises(cells))
    }
    let is_power = |(values, _): &(Expr, _)| values.ty().is_real() && raises(values);
    let sums_powers = matches!(&pass.operation, Operation::Fold(fields) if fields.iter().any(is_power));
    pass.detects.or((HAS_FLAGS && sums_powers).then_some(Detects::Overflow))
}

/// Its other methods are spread over this folder, by operation.
struct Scheduler<'a> {
    isa: Isa,
    tuning: &'a Tuning,
    arrays: Declarations,
    passes: Vec<TiledPass>,
    /// Those that were applied to the pass that is being written.
    rules: Vec<Choice>,
}

impl Scheduler<'_> {
    fn pass(&mut self, pass: &Pass) {
        if !self.borders(pass) {
            self.operation(pass);
        }
    }

    fn operation(&mut self, pass: &Pass) {
        match &pass.operation {
            Operation::Fold(fields) => self.fold(pass, fields),
            Operation::Sample { cells, uniform, index_strides, .. } => self.sample(pass, cells, uniform, index_strides),
            Operation::Rank { cells, kept, rank, and_above } => self.rank(pass, cells, kept, *rank, *and_above),
            Operation::Weigh { cells, weights } => self.weigh(pass, cells, weights),
            Operation::Correlate { cells, upstream, weights, skips_zeros } => {
                self.correlate(pass, [cells, upstream], weights, *skips_zeros)
            }
            Operation::ScatterAdd { values, indices, are_extremes } => {
                self.scatter_add(pass, values, indices, *are_extremes)
            }
            Operation::Scatter { values, indices } => self.unpool(pass, values, indices),
            Operation::Unpad { source, extensions } => self.unpad(pass, source, extensions),
            Operation::Gather { source, indices } => self.gather(pass, source, indices),
        }
    }

    /// Adds a finished pass. Its accesses are checked again, since some are of arrays that the verifier has not seen.
    fn push(&mut self, (mut pass, accesses): (TiledPass, Vec<Access>)) {
        for Access { view, shape, writes } in accesses {
            let checked = self.arrays.check_access(&view, &shape, writes);
            checked.unwrap_or_else(|why| panic!("ndpool has made a wrong schedule, please report it: {why}"));
        }
        pass.rules.append(&mut self.rules);
        self.passes.push(pass);
    }

    fn copier(&self, size: usize) -> Copier {
        Copier::new(self.isa, size, &self.tuning.costs)
    }
}
