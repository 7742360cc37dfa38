//! Schedules as text, with a line for each pass: its tiles, its steps, and in brackets the rules that it takes.

use super::Executable;
use super::cascade::{Cascade, LevelWork};
use super::loops::Algorithm;
use super::steps::{Action, Step, TiledPass};
use crate::cpu::tuning::Choice;
use std::fmt::{self, Display, Formatter};

impl Display for Executable {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.passes.iter().try_for_each(|pass| writeln!(f, "{pass}"))
    }
}

impl Display for TiledPass {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} tiles of {:?}:", self.tiling.len(), self.tiling.extents)?;
        self.steps.iter().try_for_each(|step| write!(f, " {step}"))?;
        let prefetches = |probed: bool| self.streams.iter().any(|stream| stream.probed == probed);
        let prefetching = [(false, Choice::Prefetch), (true, Choice::CacheProbe)]
            .into_iter()
            .filter(|&(probed, _)| prefetches(probed));
        self.rules
            .iter()
            .copied()
            .chain(prefetching.map(|(_, choice)| choice))
            .try_for_each(|rule| write!(f, " ({rule:?})"))
    }
}

impl Display for Step {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.action {
            Action::Copy(_) if self.src.as_ref().is_some_and(|src| src.transposed_at != self.dst.transposed_at) => {
                write!(f, "{:?}({})", Choice::Transpose, self.dst.transposed_at)
            }
            Action::Copy(_) => f.write_str("Copy"),
            Action::NonTemporal(_) => write!(f, "{:?}", Choice::NonTemporal),
            Action::Table(_) => f.write_str("Table"),
            Action::Map(_) => f.write_str("Map"),
            Action::Stencil(stencil) => {
                let dims: Vec<usize> = stencil.pooled_dims().collect();
                write!(f, "{:?}{dims:?}", stencil.algorithm.choice())
            }
            Action::Scan(scan) => write!(f, "{:?}[{}]", Algorithm::Scan(scan.algorithm).choice(), scan.dim),
            Action::Chords(step) => write!(f, "{:?}[{}]", Choice::Chords, step.chords.dim),
            Action::Network(step) => write!(f, "{:?}[{}]", Choice::SharedNetwork, step.dim),
            Action::Pad(_) => f.write_str("Pad"),
            Action::Areas(dim, _) => write!(f, "Areas[{dim}]"),
            Action::RunArgmax(_) => write!(f, "{:?}", Choice::RunArgmax),
            Action::Unpad(_) => f.write_str("Unpad"),
            Action::Scatter(_) => f.write_str("Scatter"),
            Action::Gather(_) => f.write_str("Gather"),
            Action::Fractional(..) => f.write_str("Fractional"),
            Action::Ranks(ranks) => write!(f, "{:?}{:?}", ranks.choice, ranks.dims),
        }
    }
}

impl Display for Cascade {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut levels = [&self.head].into_iter().chain(&self.tail).flat_map(|levels| &levels.boxes[0].1);
        levels.try_for_each(|level| match &level.work {
            LevelWork::Program(executable) => executable.fmt(f),
            LevelWork::Halving(_) => writeln!(f, "{:?}", Choice::Halving),
        })
    }
}
