//! Lets the longest dim take the place of a last one whose rows would not fill a vector.

use crate::cpu::loops::borders::BORDERS;
use crate::cpu::schedule::{Method, Scheduler};
use crate::cpu::tuning::Choice;
use crate::geometry::{cell_shape, product, window_shape};
use crate::ir::{Operation, Pass};

const SWAPPED: Choice = Choice("Swapped");

/// So many windows fill the widest vectors.
const LONG_ROW: usize = 64;
/// Of fewer windows, it takes longer to plan a second way than that can save.
const FEWEST_WINDOWS: usize = 1 << 12;

/// The cycles of copying a cell into the swapped order, or a result out of it.
const COPY: f32 = 1.0;

pub(crate) const METHOD: Method = Method { choices: &[SWAPPED], write };

fn write(scheduler: &mut Scheduler<'_>, pass: &Pass) -> Option<()> {
    let (Operation::Rank { .. }, Some(_), Some((row, outer))) =
        (&pass.operation, pass.extensions(), pass.axes.split_last())
    else {
        return None;
    };
    let (dim, longest) = outer.iter().enumerate().max_by_key(|(_, axis)| axis.count)?;
    let is_narrow = !row.is_identity() && row.count < LONG_ROW && longest.count >= LONG_ROW;
    if !scheduler.tuning.takes(SWAPPED, is_narrow && product(window_shape(&pass.axes)) >= FEWEST_WINDOWS) {
        return None;
    }
    scheduler.rules.push(SWAPPED);
    scheduler.pass_without(&pass.clone().swapped(dim, outer.len()), &[SWAPPED, BORDERS]);
    let copied = [cell_shape(&pass.axes), window_shape(&pass.axes)].map(|shape| product(shape) as f32);
    scheduler.add_cycles(COPY * (copied[0] + copied[1]));
    Some(())
}
