//! The scheduler: from a program's passes to the steps that run on each tile.
//!
//! Each [`Method`] that can run a pass writes it out in full: [`tiling`] cuts its tiles, [`maps`] compiles its expressions,
//! and the [`writer`] gives buffers to its steps and adds up their cycles. The cheapest of those plans is kept.

pub(crate) mod maps;
pub(crate) mod patterns;
pub(crate) mod tiling;
pub(crate) mod writer;

use crate::cpu::floats::HAS_FLAGS;
use crate::cpu::simd::Isa;
use crate::cpu::tile::pass::TiledPass;
use crate::cpu::tuning::{Choice, Cost, Tuning, cheapest};
use crate::ir::{Declarations, Detects, Expr, FractionalDim, Operation, Pass, Program, View};
use crate::op::{Function, Tree};
use std::fmt;
use std::fmt::{Display, Formatter};
use std::sync::Arc;
use writer::{Access, Block, Writer};

/// A way to run some kind of pass.
pub(crate) struct Method {
    /// The choices that it may take, for tests and benchmarks to force or disable.
    pub choices: &'static [Choice],
    /// Writes the passes that do the work, or gives `None` if it cannot.
    pub write: fn(&mut Scheduler<'_>, &Pass) -> Option<()>,
}

/// All that the scheduler knows of loops.
pub(crate) struct Loops {
    pub methods: &'static [Method],
    /// Stores each plane's choice of windows, as any method may have to.
    pub store_fractional: fn(&mut Writer<'_>, Block, &View, &[FractionalDim]),
}

/// What a schedule is made for.
#[derive(Clone)]
pub(crate) struct Machine {
    pub isa: Isa,
    pub tuning: Arc<Tuning>,
    pub loops: &'static Loops,
}

/// A program, scheduled.
pub(crate) struct Executable {
    pub passes: Vec<TiledPass>,
    /// The program's arrays, and the temporaries that the scheduler has added.
    pub arrays: Declarations,
    pub tuning: Arc<Tuning>,
}

impl Executable {
    /// About how much memory it holds, for the cache of plans. That counts footprints itself.
    pub fn bytes(&self) -> usize {
        self.passes.iter().map(TiledPass::bytes).sum()
    }
}

impl Display for Executable {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.passes.iter().try_for_each(|pass| writeln!(f, "{pass}"))
    }
}

impl Machine {
    pub fn schedule(&self, program: &Program) -> Executable {
        let mut scheduler = Scheduler {
            isa: self.isa,
            tuning: &self.tuning,
            loops: self.loops,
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

/// A schedule while it is written.
pub(crate) struct Scheduler<'a> {
    pub isa: Isa,
    pub tuning: &'a Tuning,
    loops: &'static Loops,
    pub arrays: Declarations,
    passes: Vec<TiledPass>,
    /// The choices that were made for the pass that is being written, beside those that its steps will show.
    pub rules: Vec<Choice>,
}

impl Scheduler<'_> {
    /// Writes a pass by the cheapest of all methods.
    pub fn pass(&mut self, pass: &Pass) {
        self.pass_without(pass, &[]);
    }

    /// The same, but by no method that has one of these choices.
    pub fn pass_without(&mut self, pass: &Pass, choices: &[Choice]) {
        let methods =
            self.loops.methods.iter().filter(|method| !choices.iter().any(|own| method.choices.contains(own)));
        self.cheapest(methods, |trial, method| (method.write)(trial, pass)).expect("some method runs any pass");
    }

    /// Writes each candidate on trial, and keeps the cheapest. Gives `None` if `write` does for all.
    pub fn cheapest<T>(
        &mut self,
        candidates: impl IntoIterator<Item = T>,
        write: impl Fn(&mut Self, T) -> Option<()>,
    ) -> Option<()> {
        let on_trial = |candidate| {
            let mut trial =
                Self { arrays: self.arrays.clone(), passes: Vec::new(), rules: self.rules.clone(), ..*self };
            write(&mut trial, candidate).map(|()| (trial.cost(), trial))
        };
        let (_, mut best) = cheapest(candidates.into_iter().filter_map(on_trial), |&(cost, _)| cost)?;
        self.arrays = best.arrays;
        self.rules = best.rules;
        self.passes.append(&mut best.passes);
        Some(())
    }

    /// The cost of the passes so far.
    fn cost(&self) -> Cost {
        let Tuning { forced, disabled, memory, .. } = self.tuning;
        let is_taken =
            |choice: &&Choice| self.passes.iter().flat_map(TiledPass::choices).any(|taken| taken == **choice);
        let taken = |choices: &[Choice]| choices.iter().filter(is_taken).count() as i32;
        let cycles = self.passes.iter().map(|pass| pass.cycles + memory.pass_cycles).sum();
        Cost { penalty: taken(disabled) - taken(forced), cycles }
    }

    /// Adds to the cost of the last pass what its loop's estimate cannot see.
    pub fn add_cycles(&mut self, cycles: f32) {
        self.passes.last_mut().expect("a pass has been written").cycles += cycles;
    }

    /// Adds a finished pass. Its accesses are checked again, since some are of arrays that the verifier has not seen.
    pub fn push(&mut self, (mut pass, accesses): (TiledPass, Vec<Access>)) {
        for Access { view, shape, writes } in accesses {
            let checked = self.arrays.check_access(&view, &shape, writes);
            checked.unwrap_or_else(|why| panic!("ndpool has made a wrong schedule, please report it: {why}"));
        }
        pass.rules.append(&mut self.rules);
        self.passes.push(pass);
    }
}
