//! Applies a function to each cell of a run.
//!
//! ```text
//! for x in 0..len:
//!     to[x] = apply(from[x], with[x], constants)
//! ```
//!
//! The compiler vectorises this loop as it stands, for each instruction set, provided that `apply` has no calls and
//! no branch that cannot be a select. So conversions are written as scalar code, once.

use super::Cursor;
use crate::simd::{Compiled, Isa, Kernel, Vector};
use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::slice;

/// The arguments of a map that are the same for every cell. Each map says what it makes of them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Constants {
    /// What the second operand lacks, where one table serves many tiles.
    pub offset: i64,
    pub seed: u64,
    pub integer: i128,
    pub real: f64,
    /// What rounding takes from `1 / real`. A root of a very large or small number would show it.
    pub reciprocal_residue: f64,
    pub floor: Option<f64>,
}

/// A function of one cell.
pub(crate) trait Cellwise {
    type From: Copy;
    /// The second operand, or `()`.
    type With: Copy;
    type To: Copy;

    fn apply(cell: Self::From, with: Self::With, constants: &Constants) -> Self::To;

    /// Whether the run should be done again in a type with more range.
    #[inline(always)]
    fn doubts(_: Self::From) -> bool {
        false
    }
}

/// Valid if each operand has `len` aligned cells, and the output overlaps no input.
pub(crate) struct MapArgs {
    at: Cursor,
    len: usize,
    constants: Constants,
    doubted: Cell<bool>,
}

struct EachCell<F>(PhantomData<F>);

impl<F: Cellwise> Kernel for EachCell<F> {
    type Lane = u8;
    type Args = MapArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &MapArgs) {
        let MapArgs { at, len, constants, .. } = *args;
        let with = if size_of::<F::With>() == 0 { std::ptr::dangling() } else { at.with.cast() };
        // SAFETY: these are the conditions of `MapArgs`.
        let (from, with, to) = unsafe {
            let to = slice::from_raw_parts_mut(at.to.cast(), len);
            (slice::from_raw_parts(at.from.cast(), len), slice::from_raw_parts(with, len), to)
        };
        args.doubted.set(each_cell::<F>(from, with, to, &constants));
    }
}

/// Apart from its caller, because arguments are how the compiler learns that the slices do not overlap.
#[inline(always)]
fn each_cell<F: Cellwise>(
    from: &[F::From],
    with: &[F::With],
    to: &mut [MaybeUninit<F::To>],
    constants: &Constants,
) -> bool {
    let mut doubts = 0u32;
    for index in 0..to.len().min(from.len()).min(with.len()) {
        to[index].write(F::apply(from[index], with[index], constants));
        doubts |= u32::from(F::doubts(from[index]));
    }
    doubts != 0
}

/// A [`Cellwise`] function, compiled.
#[derive(Clone)]
pub(crate) struct Map {
    kernel: Compiled<MapArgs>,
    constants: Constants,
    /// The bytes of one cell of each operand.
    pub from_size: usize,
    pub with_size: usize,
    pub to_size: usize,
}

impl Map {
    pub fn new<F: Cellwise>(isa: Isa) -> Self {
        Self {
            kernel: Compiled::widest::<EachCell<F>>(isa),
            constants: Constants::default(),
            from_size: size_of::<F::From>(),
            with_size: size_of::<F::With>(),
            to_size: size_of::<F::To>(),
        }
    }

    pub fn integer(mut self, integer: i128) -> Self {
        self.constants.integer = integer;
        self
    }

    pub fn real(mut self, real: f64) -> Self {
        self.constants.real = real;
        self.constants.reciprocal_residue = real.recip().mul_add(-real, 1.0) / real;
        self
    }

    pub fn floor(mut self, floor: Option<f64>) -> Self {
        self.constants.floor = floor;
        self
    }

    /// Returns whether it [doubts](Cellwise::doubts) any cell.
    ///
    /// # Safety
    /// The conditions of [`MapArgs`].
    pub unsafe fn run(&self, at: Cursor, len: usize, offset: i64, seed: u64) -> bool {
        let args =
            MapArgs { at, len, constants: Constants { offset, seed, ..self.constants }, doubted: Cell::new(false) };
        // SAFETY: passed on.
        unsafe { self.kernel.call(&args) };
        args.doubted.get()
    }
}

/// Declares a [`Cellwise`] function.
macro_rules! cellwise {
    ($(
        $(#[$doc:meta])*
        $name:ident $(<$($generic:ident: $bound:path),*>)?
        ($cell:ident: $from:ty, $with:tt: $with_type:ty, $constants:pat) -> $to:ty $body:block
    )*) => {$(
        $(#[$doc])*
        pub(crate) struct $name $(<$($generic),*>(std::marker::PhantomData<($($generic,)*)>))?;

        impl $(<$($generic: $bound),*>)? $crate::kernel::map::Cellwise for $name $(<$($generic),*>)? {
            type From = $from;
            type With = $with_type;
            type To = $to;

            #[inline(always)]
            fn apply($cell: $from, $with: $with_type, $constants: &$crate::kernel::map::Constants) -> $to $body
        }
    )*};
}

pub(super) use cellwise;
