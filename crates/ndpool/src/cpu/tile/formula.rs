//! Runs a [`Formula`] on vectors.
//!
//! ```text
//! for each instruction, for each vector of a strip:
//!     values[instruction][vector] = operation(values[a][vector], values[b][vector])
//! ```
//!
//! The list is interpreted, but each instruction serves several vectors, so decoding it costs little. Records are
//! transposed as they are loaded, which gives each field vectors of its own.

use super::cursor::Cursor;
use super::map::{Map, MapArgs};
use super::transpose::patch;
use crate::cpu::numbers::dispatch::with_real;
use crate::cpu::numbers::lanes::Lanes;
use crate::cpu::numbers::real::Real;
use crate::cpu::numbers::record::Record;
use crate::cpu::simd::{Isa, Kernel, Lane, Vector, Widths};
use crate::op::{Arithmetic, Formula, Instruction, MAX_FIELDS, MAX_VALUES};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::sync::Arc;

/// The vectors that each instruction of a formula is applied to, which share the cost of decoding it.
const FORMULA_VECTORS: usize = 8;

/// A [`Record`] for each vector of a strip.
type Records<V> = [MaybeUninit<Record<V>>; FORMULA_VECTORS];

const fn no_records<V: Copy>() -> Records<V> {
    [MaybeUninit::uninit(); FORMULA_VECTORS]
}

/// Loads a vector of cells that are each a record, this many bytes apart, or else one contiguous float.
///
/// # Safety
/// The processor has `V`, and `src` has those cells.
#[inline(always)]
pub(crate) unsafe fn load_record<V: Vector>(src: *const u8, stride: Option<isize>) -> Record<V> {
    let size = size_of::<V::Lane>();
    // SAFETY: a patch has `V::BLOCK` fields of each of the vector's cells, and writes as many vectors.
    unsafe {
        let Some(stride) = stride else { return [Lanes(V::load(src)); MAX_FIELDS] };
        let mut record = [Lanes(V::splat(Lane::ZERO)); MAX_FIELDS];
        for block in 0..MAX_FIELDS / V::BLOCK {
            let at = Cursor::new(src.add(block * V::BLOCK * size), record.as_mut_ptr().add(block * V::BLOCK).cast());
            patch::<V, true>(at, stride, V::BYTES as isize);
        }
        record
    }
}

/// Stores a vector of records, or else their first field.
///
/// # Safety
/// `dst` has room for those cells.
#[inline(always)]
pub(crate) unsafe fn store_record<V: Vector>(record: Record<V>, is_record: bool, dst: *mut u8) {
    let size = size_of::<V::Lane>();
    // SAFETY: a patch reads `V::BLOCK` vectors, and writes as many fields of each cell.
    unsafe {
        if !is_record {
            return record[0].0.store(dst);
        }
        for block in 0..MAX_FIELDS / V::BLOCK {
            let at = Cursor::new(record.as_ptr().add(block * V::BLOCK).cast(), dst.add(block * V::BLOCK * size));
            patch::<V, false>(at, V::BYTES as isize, (MAX_FIELDS * size) as isize);
        }
    }
}

/// Some neighbouring cells, which fill from one to [`FORMULA_VECTORS`] vectors. The last overlaps the one before.
#[derive(Clone, Copy)]
struct Strip<V> {
    /// Its first cell, and the one at which its last vector starts.
    first: usize,
    last: usize,
    vectors: usize,
    vector: PhantomData<V>,
}

impl<R: Real, V: Vector<Lane = R>> Strip<V> {
    /// The strips that cover `len` cells, which fill a vector.
    #[inline(always)]
    fn covering(len: usize) -> impl Iterator<Item = Self> {
        (0..len).step_by(FORMULA_VECTORS * V::LANES).map(move |first| {
            let vectors = (len - first).div_ceil(V::LANES).min(FORMULA_VECTORS);
            Self { first, last: len - V::LANES, vectors, vector: PhantomData }
        })
    }

    /// The offset in bytes of a vector's first cell, in a run of records or of floats.
    #[inline(always)]
    fn offset(self, vector: usize, is_record: bool) -> usize {
        (self.first + vector * V::LANES).min(self.last) * size_of::<R>() * if is_record { MAX_FIELDS } else { 1 }
    }

    /// Runs a formula, and stores its results in the strip's cells of `run`.
    ///
    /// # Safety
    /// The processor has `V`, the operands that the formula reads are set, and `run` has room for its results.
    #[cfg_attr(not(unoptimized), inline(always))]
    unsafe fn evaluate(self, formula: &Formula, operands: [&Records<V>; 2], run: *mut u8) {
        // Each group of as many values as a record has fields is laid out like an operand.
        let mut own = [no_records::<V>(); MAX_VALUES / MAX_FIELDS];
        let own = own.as_mut_ptr();
        let column = |value: usize| -> *mut Lanes<V> {
            let group = operands.get(value / MAX_FIELDS).map(|&operand| std::ptr::from_ref(operand).cast_mut());
            group.unwrap_or(own.wrapping_add(value / MAX_FIELDS)).cast::<Lanes<V>>().wrapping_add(value % MAX_FIELDS)
        };
        // SAFETY: a formula has at most `MAX_VALUES`, and each instruction reads only operands and earlier values.
        unsafe {
            let zero = Lanes(V::splat(R::ZERO));
            for (instruction, value) in formula.instructions.iter().zip(2 * MAX_FIELDS..) {
                let dst = column(value);
                macro_rules! each {
                    ($($operand:ident),* => $value:expr) => {{
                        $(let $operand = column($operand);)*
                        for vector in 0..self.vectors {
                            $(let $operand = *$operand.add(vector * MAX_FIELDS);)*
                            dst.add(vector * MAX_FIELDS).write($value);
                        }
                    }};
                }
                match *instruction {
                    Instruction::Constant(constant) => each!(=> zero.constant(constant)),
                    Instruction::Add(a, b) => each!(a, b => a + b),
                    Instruction::Subtract(a, b) => each!(a, b => a - b),
                    Instruction::Multiply(a, b) => each!(a, b => a * b),
                    Instruction::Divide(a, b) => each!(a, b => a / b),
                    Instruction::Max(a, b) => each!(a, b => a.max(b)),
                    Instruction::SquareRoot(a) => each!(a => a.sqrt()),
                    Instruction::IfPositive(a, b, c) => each!(a, b, c => a.if_positive(b, c)),
                    Instruction::PowerOfTwo(a) => each!(a => a.power_of_two()),
                    Instruction::InversePowerOfTwo(a) => each!(a => a.inverse_power_of_two()),
                }
            }
            let is_record = formula.results.len() > 1;
            for vector in 0..self.vectors {
                let mut record = [zero; MAX_FIELDS];
                for field in 0..formula.results.len().min(MAX_FIELDS) {
                    record[field] = *column(formula.results[field]).add(vector * MAX_FIELDS);
                }
                store_record(record, is_record, run.add(self.offset(vector, is_record)));
            }
        }
    }
}

/// A map that runs the formula of its arguments. The run fills a vector.
struct FormulaMap<R>(PhantomData<R>);

impl<R: Real> Kernel for FormulaMap<R> {
    type Lane = R;
    type Args = MapArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = R>>(args: &MapArgs) {
        let mut operands = [no_records::<V>(); 2];
        // SAFETY: the map holds the formula, whose operands and result have the run's cells in each row.
        unsafe {
            let formula = &*args.formula;
            for row in 0..args.rows.len {
                let at = args.at.advanced(&args.rows, row);
                for strip in Strip::<V>::covering(args.run.len) {
                    for operand in 0..2 {
                        let fields = formula.operands[operand];
                        let run = [at.src, at.src2][operand];
                        let stride = (fields > 1).then_some((MAX_FIELDS * size_of::<R>()) as isize);
                        for vector in 0..if fields > 0 { strip.vectors } else { 0 } {
                            operands[operand][vector]
                                .write(load_record(run.add(strip.offset(vector, fields > 1)), stride));
                        }
                    }
                    strip.evaluate(formula, [&operands[0], &operands[1]], at.dst);
                    (*args.prefetcher).tick(strip.vectors * formula.instructions.len());
                }
            }
        }
    }
}

impl Map {
    pub fn formula(isa: Isa, formula: &Arc<Formula>) -> Self {
        Self::of_formula(with_real!(formula.float, R => Widths::new::<FormulaMap<R>>(isa)), formula)
    }
}
