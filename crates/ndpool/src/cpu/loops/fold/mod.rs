//! A fold merges the cells of each window. It takes a [stage](stages) for each pooled dim, or for several at once.

mod estimates;
pub(crate) mod field;
pub(crate) mod reducer;
pub(crate) mod search;
pub(crate) mod split;
pub(crate) mod stages;
pub(crate) mod tiled;

use super::footprint::chords::CHORDS;
use super::fractional::DIRECT_FRACTIONAL;
use super::scan::step::GATHERING_SCAN;
use crate::cpu::schedule::maps::Sinks;
use crate::cpu::schedule::{Method, Scheduler};
use crate::ir::{Operation, Pass};
use field::{CONVERTING_SCAN, Field};
use tiled::{FINISHING_SCAN, ROW_MASK};

pub(crate) const METHOD: Method =
    Method { choices: &[CONVERTING_SCAN, FINISHING_SCAN, GATHERING_SCAN, ROW_MASK, CHORDS, DIRECT_FRACTIONAL], write };

fn write(scheduler: &mut Scheduler<'_>, pass: &Pass) -> Option<()> {
    let Operation::Fold(merged) = &pass.operation else { return None };
    let (fields, sinks) = scheduler.fields(pass, merged);
    scheduler.fold(pass, &fields, &sinks);
    Some(())
}

impl Scheduler<'_> {
    /// Folds some fields over the windows of a pass.
    pub fn fold(&mut self, pass: &Pass, fields: &[Field], sinks: &Sinks) {
        match &pass.footprint {
            Some(footprint) => self.footprint_fold(&pass.axes, footprint, fields, sinks),
            None => self.split_fold(&pass.axes, fields, sinks),
        }
    }
}
