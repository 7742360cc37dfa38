//! A plan whose element types are values. It has all the code, so that users' crates compile none of it.

use super::dims::dims;
use super::program::Program;
use super::recipe::Order;
use super::scratch::Scratch;
use super::step::Array;
use super::sweep::{Source, sweeps};
use super::tile::Arrays;
use crate::element::DType;
use crate::error::{Result, mismatch};
use crate::geometry::Axis;
use crate::layout::Layout;
use crate::reduction::{Formula, Reduction};
use crate::simd::Isa;
use std::ptr::null_mut;
use std::sync::OnceLock;

/// A [`Plan`](super::Plan) for front ends that have pointers, and learn their types at run time.
pub struct RawPlan {
    formula: Formula,
    pooled: Vec<(usize, Axis)>,
    input: Layout,
    output: Layout,
    input_type: DType,
    output_type: DType,
    isa: Isa,
    /// Without and with indices, each made when it is first run.
    programs: [OnceLock<Program>; 2],
}

/// Where the arrays of a run have the cell whose indices are all 0.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct RawArgs {
    pub input: *const u8,
    pub output: *mut u8,
    pub indices: Option<*mut i64>,
}

// SAFETY: only `RawPlan::run` follows the pointers, and its caller vouches for them.
unsafe impl Send for RawArgs {}
// SAFETY: as above.
unsafe impl Sync for RawArgs {}

impl RawPlan {
    /// `input` has been checked.
    pub(crate) fn new(
        formula: Formula,
        pooled: Vec<(usize, Axis)>,
        input: Layout,
        [input_type, output_type]: [DType; 2],
        isa: Isa,
    ) -> Result<Self> {
        let mut shape = input.shape().to_vec();
        pooled.iter().for_each(|(index, axis)| shape[*index] = axis.count);
        let output = Layout::dense(&shape, input.memory_order().into_iter());
        output.check("result")?;
        Ok(Self { formula, pooled, input, output, input_type, output_type, isa, programs: Default::default() })
    }

    /// The layout that the plan was made for.
    pub fn input_layout(&self) -> &Layout {
        &self.input
    }

    /// The layout of the result and of the indices.
    pub fn output_layout(&self) -> &Layout {
        &self.output
    }

    /// The type of the result.
    pub fn output_type(&self) -> DType {
        self.output_type
    }

    /// Refuses a reduction that has no indices.
    pub fn check_indices(&self) -> Result<()> {
        match self.formula.reduction {
            Reduction::Max | Reduction::Min => Ok(()),
            other => Err(mismatch!("return_indices is an option of max and min, not of {other}")),
        }
    }

    /// Pools the input into the output. Either writes every cell, or fails and writes none.
    ///
    /// # Safety
    /// Each pointer is aligned, and valid for its layout and type. What is written overlaps nothing else.
    pub unsafe fn run(&self, args: RawArgs, scratch: &mut Scratch) -> Result<()> {
        let with_indices = args.indices.is_some();
        if with_indices {
            self.check_indices()?;
        }
        if self.output.is_empty() {
            return Ok(());
        }
        let program = self.programs[usize::from(with_indices)].get_or_init(|| self.program(with_indices));
        let indices = args.indices.unwrap_or(null_mut()).cast();
        // SAFETY: the program was made for this plan's layouts.
        unsafe {
            program.run(Arrays { input: args.input, output: args.output, indices, partials: [null_mut(); 2] }, scratch)
        }
    }

    /// The tiles and steps that a run takes, a line for each sweep: for tests of coverage, and for tuning.
    pub fn explain(&self, with_indices: bool) -> String {
        let sweeps = if self.output.is_empty() { vec![] } else { self.program(with_indices).sweeps };
        sweeps.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")
    }

    fn program(&self, with_indices: bool) -> Program {
        let dims = dims(&self.input, &self.pooled, with_indices);
        let order = Order {
            formula: &self.formula,
            dims: &dims,
            input: self.input_type,
            output: self.output_type,
            isa: self.isa,
        };
        let recipe = if with_indices { order.values_and_indices() } else { order.values() };
        let strides = dims.iter().map(|dim| dim.stride).collect();
        let source = Source { array: Array::Input, strides, size: self.input_type.size() };
        let sweeps = sweeps(dims.iter().map(|dim| dim.axis.clone()).collect(), source, &recipe, self.isa);
        Program { dims, sweeps }
    }
}
