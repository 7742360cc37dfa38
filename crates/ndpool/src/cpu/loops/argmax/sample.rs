//! Draws one tap of each window, with a chance in proportion to its cell.

use super::taps::WeightedSampling;
use crate::cpu::loops::stencil::Stencils;
use crate::cpu::loops::stencil::chain::{SecondOperand, Taps};
use crate::cpu::loops::stencil::kernel::Stencil;
use crate::cpu::numbers::dispatch::with_real;
use crate::cpu::schedule::maps::dtype_of;
use crate::cpu::schedule::{Method, Scheduler};
use crate::ir::{Operation, Pass};

pub(crate) const METHOD: Method = Method { choices: &[], write };

fn write(scheduler: &mut Scheduler<'_>, pass: &Pass) -> Option<()> {
    let Operation::Sample { cells, uniform, index_strides, .. } = &pass.operation else { return None };
    let stencils =
        with_real!(dtype_of(cells.ty()), R => Stencils::across::<Stencil<WeightedSampling<R>>>(scheduler.isa));
    let uniform = SecondOperand::Windows(scheduler.compile(uniform));
    scheduler.choose_taps(
        pass,
        cells,
        &[Taps::by_index(stencils, &pass.axes, index_strides).within(pass.footprint.as_ref())],
        uniform,
        index_strides,
    );
    Some(())
}
