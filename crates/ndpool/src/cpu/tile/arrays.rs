//! The arrays that a run works on.

use crate::cpu::tuning::Tuning;
use crate::ir::{Array, Declaration, Declarations};
use crate::op::ByOperand;
use std::ops::Range;

/// What a run works on. Each pointer is to the cell whose indices are all 0.
#[derive(Clone, Copy, Default)]
pub(crate) struct Arrays<'a> {
    pub operands: ByOperand<*mut u8>,
    /// For each field of some partial states, the memory from its first cell on.
    pub states_in: &'a [*mut [u8]],
    pub states_out: &'a [*mut [u8]],
    pub seed: u64,
    /// For each plane and pooled axis, where its fractional windows start.
    pub starts: &'a [usize],
}

impl Arrays<'_> {
    /// Panics unless the memory of each partial state holds all the cells that a program declares for it.
    pub fn assert_states_fit(&self, declarations: &Declarations) {
        let fields = [(self.states_in, Array::StateIn as fn(usize) -> Array), (self.states_out, Array::StateOut)];
        for (memories, array) in fields {
            for (number, memory) in memories.iter().enumerate() {
                let Some(Declaration { cells, ty, .. }) = declarations.get(array(number)) else { continue };
                let fits = cells.start >= 0 && cells.end * ty.size() as i128 <= memory.len() as i128;
                assert!(fits, "cells {cells:?} of {:?} would overrun its {} bytes", array(number), memory.len());
            }
        }
    }
}

/// What the threads of a run share.
pub(crate) struct Shared<'a> {
    pub declarations: &'a Declarations,
    pub tuning: &'a Tuning,
    pub arrays: &'a Arrays<'a>,
    pub temporaries: &'a [*mut [u8]],
}

// SAFETY: threads only read what they share, and tiles write disjoint cells.
unsafe impl Sync for Shared<'_> {}

impl Shared<'_> {
    pub fn start(&self, array: Array) -> *mut u8 {
        match array {
            Array::Operand(operand) => {
                self.arrays.operands[operand].expect("the run has the operands that it declares")
            }
            Array::StateIn(number) => self.arrays.states_in[number].cast(),
            Array::StateOut(number) => self.arrays.states_out[number].cast(),
            Array::Temporary(number) => self.temporaries[number].cast(),
        }
    }

    /// The addresses of the cells that the program has declared for an array.
    pub fn memory(&self, array: Array) -> Range<usize> {
        let Declaration { cells, ty, .. } = self.declarations.get(array).expect("the array has been declared");
        let address = |cell: i128| self.start(array).addr().wrapping_add((cell * ty.size() as i128) as usize);
        address(cells.start)..address(cells.end)
    }
}

#[test]
#[should_panic(expected = "would overrun")]
fn a_planted_overrun_of_partial_states_is_found() {
    let mut declarations = Declarations::default();
    declarations.declare(Array::StateOut(0), crate::array::DType::F32, &crate::array::Layout::row_major(&[4]), true);
    let run_with =
        |memory: &mut [u8]| Arrays { states_out: &[memory], ..Arrays::default() }.assert_states_fit(&declarations);
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run_with(&mut [0; 16]))).is_ok());
    run_with(&mut [0; 15]);
}
