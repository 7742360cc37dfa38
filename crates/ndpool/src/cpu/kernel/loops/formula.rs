//! Runs a [`Formula`] on vectors.
//!
//! ```text
//! for each instruction, for each vector of a strip:
//!     values[instruction][vector] = operation(values[a][vector], values[b][vector])
//! ```
//!
//! The list is interpreted, but each instruction serves several vectors, so decoding it costs little. Records are
//! transposed as they are loaded, which gives each field vectors of its own.

use super::map::{Map, MapArgs};
use super::transpose::patch;
use crate::cpu::kernel::cursor::Cursor;
use crate::cpu::kernel::numbers::dispatch::with_real;
use crate::cpu::kernel::numbers::real::Real;
use crate::cpu::simd::{Isa, Kernel, Vector, Widths};
use crate::cpu::tuning::FORMULA_VECTORS;
use crate::op::{Formula, Instruction, MAX_FIELDS, MAX_VALUES};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::sync::Arc;

/// One value of a formula, for each cell of a strip.
type Column<V> = [MaybeUninit<V>; FORMULA_VECTORS];
/// The fields of an operand or a result.
pub(super) type Fields<V> = [Column<V>; MAX_FIELDS];

pub(super) const fn no_fields<V: Copy>() -> Fields<V> {
    [[MaybeUninit::uninit(); FORMULA_VECTORS]; MAX_FIELDS]
}

/// Some neighbouring cells, which fill from one to [`FORMULA_VECTORS`] vectors. The last overlaps the one before.
#[derive(Clone, Copy)]
pub(super) struct Strip<V> {
    /// Its first cell, and the one at which its last vector starts.
    first: usize,
    last: usize,
    vectors: usize,
    vector: PhantomData<V>,
}

impl<R: Real, V: Vector<Lane = R>> Strip<V> {
    /// The strips that cover `len` cells, which fill a vector.
    #[inline(always)]
    pub fn covering(len: usize) -> impl Iterator<Item = Self> {
        (0..len).step_by(FORMULA_VECTORS * V::LANES).map(move |first| {
            let vectors = (len - first).div_ceil(V::LANES).min(FORMULA_VECTORS);
            Self { first, last: len - V::LANES, vectors, vector: PhantomData }
        })
    }

    /// The offset in bytes of each vector's first cell, in a run whose cells have this many fields.
    #[inline(always)]
    fn offset(self, vector: usize, fields: usize) -> usize {
        (self.first + vector * V::LANES).min(self.last) * size_of::<R>() * if fields == 1 { 1 } else { MAX_FIELDS }
    }

    /// # Safety
    /// The processor has `V`, and `run` has the strip's cells, each with this many fields.
    #[inline(always)]
    pub unsafe fn load(self, run: *const u8, fields: usize, into: &mut Fields<V>) {
        let [record, column] = [MAX_FIELDS * size_of::<R>(), size_of::<Column<V>>()].map(|bytes| bytes as isize);
        for vector in 0..self.vectors {
            // SAFETY: the vector's cells are the strip's. A patch has `V::BLOCK` of their fields, and as many columns.
            unsafe {
                let src = run.add(self.offset(vector, fields));
                if fields == 1 {
                    into[0][vector].write(V::load(src));
                    continue;
                }
                for block in 0..MAX_FIELDS / V::BLOCK {
                    let dst = into.as_mut_ptr().add(block * V::BLOCK).cast::<V>().add(vector);
                    patch::<V, true>(
                        Cursor::new(src.add(block * V::BLOCK * size_of::<R>()), dst.cast()),
                        record,
                        column,
                    );
                }
            }
        }
    }

    /// # Safety
    /// As for [`load`](Self::load), and every field of `from` is set.
    #[inline(always)]
    pub unsafe fn store(self, from: &Fields<V>, fields: usize, run: *mut u8) {
        let [record, column] = [MAX_FIELDS * size_of::<R>(), size_of::<Column<V>>()].map(|bytes| bytes as isize);
        for vector in 0..self.vectors {
            // SAFETY: the vector's cells are the strip's. A patch has `V::BLOCK` of their fields, and as many columns.
            unsafe {
                let dst = run.add(self.offset(vector, fields));
                if fields == 1 {
                    from[0][vector].assume_init().store(dst);
                    continue;
                }
                for block in 0..MAX_FIELDS / V::BLOCK {
                    let src = from.as_ptr().add(block * V::BLOCK).cast::<V>().add(vector);
                    patch::<V, false>(
                        Cursor::new(src.cast(), dst.add(block * V::BLOCK * size_of::<R>())),
                        column,
                        record,
                    );
                }
            }
        }
    }

    /// Runs a formula. Its result may take the place of an operand, and fields that it lacks are 0.
    ///
    /// # Safety
    /// The processor has `V`, the fields that the formula reads are set, and `result` is valid for writes.
    #[cfg_attr(not(unoptimized), inline(always))]
    pub unsafe fn evaluate(self, formula: &Formula, operands: [*const Fields<V>; 2], result: *mut Fields<V>) {
        let mut own = [const { MaybeUninit::<Column<V>>::uninit() }; MAX_VALUES];
        let own = own.as_mut_ptr().cast::<Column<V>>();
        let column = |value: usize| -> *mut V {
            let operand = operands
                .get(value / MAX_FIELDS)
                .map(|fields| fields.cast::<Column<V>>().wrapping_add(value % MAX_FIELDS));
            operand.map_or(own.wrapping_add(value), <*const _>::cast_mut).cast()
        };
        // SAFETY: a formula has at most `MAX_VALUES`, and each instruction reads only operands and earlier values.
        unsafe {
            let (exponent, lowest_bit) = R::EXPONENT_BITS;
            for (instruction, value) in formula.instructions.iter().zip(2 * MAX_FIELDS..) {
                let dst = own.add(value).cast::<V>();
                macro_rules! each {
                    ($($operand:ident),* => $value:expr) => {{
                        $(let $operand = column($operand);)*
                        if self.vectors == FORMULA_VECTORS {
                            for vector in 0..FORMULA_VECTORS {
                                $(let $operand = *$operand.add(vector);)*
                                dst.add(vector).write($value);
                            }
                        } else {
                            for vector in 0..self.vectors {
                                $(let $operand = *$operand.add(vector);)*
                                dst.add(vector).write($value);
                            }
                        }
                    }};
                }
                let [zero, exponent_mask, least] = [0, exponent, lowest_bit].map(R::with_bits);
                match *instruction {
                    Instruction::Constant(constant) => each!(=> V::splat(R::of(constant))),
                    Instruction::Add(a, b) => each!(a, b => a.add(b)),
                    Instruction::Subtract(a, b) => each!(a, b => a.sub(b)),
                    Instruction::Multiply(a, b) => each!(a, b => a.mul(b)),
                    Instruction::Divide(a, b) => each!(a, b => a.div(b)),
                    Instruction::Max(a, b) => each!(a, b => a.max_ignoring_nan(b)),
                    Instruction::SquareRoot(a) => each!(a => a.sqrt()),
                    Instruction::IfPositive(a, b, c) => each!(a, b, c => b.select(a.exceeds(V::splat(zero)), c)),
                    Instruction::PowerOfTwo(a) => each!(a => {
                        let (zero, most) = (V::splat(zero), V::splat(R::with_bits(exponent - 2 * lowest_bit)));
                        let power = a.and(V::splat(exponent_mask)).min_ignoring_nan(most).max_ignoring_nan(V::splat(least));
                        power.select(V::either(a.exceeds(zero), zero.exceeds(a)), zero)
                    }),
                    // Flipping the bits of the exponent negates it, but for one.
                    Instruction::InversePowerOfTwo(a) => {
                        each!(a => a.xor(V::splat(exponent_mask)).add_bits(V::splat(R::with_bits(-lowest_bit))))
                    }
                }
            }
            // A result that is an operand's field is copied before anything overwrites it.
            for vector in 0..self.vectors {
                let mut fields = [V::splat(R::ZERO); MAX_FIELDS];
                for (field, &value) in fields.iter_mut().zip(&formula.results) {
                    *field = *column(value).add(vector);
                }
                for (index, &field) in fields.iter().enumerate() {
                    (*result)[index][vector].write(field);
                }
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
        let (mut first, mut second) = (no_fields::<V>(), no_fields::<V>());
        // SAFETY: the map holds the formula, whose operands and result have the run's cells in each row.
        unsafe {
            let formula = &*args.formula;
            for row in 0..args.rows.len {
                let at = args.at.advanced(&args.rows, row);
                for strip in Strip::<V>::covering(args.run.len) {
                    strip.load(at.src, formula.operands[0], &mut first);
                    if formula.operands[1] > 0 {
                        strip.load(at.src2, formula.operands[1], &mut second);
                    }
                    strip.evaluate(formula, [&raw const first, &raw const second], &raw mut first);
                    strip.store(&first, formula.results.len(), at.dst);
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
