//! Applies a function to each cell of a run.
//!
//! ```text
//! for x in 0..len:
//!     to[x] = apply(from[x], with[x], constants)
//! ```
//!
//! The compiler vectorises this loop as it stands, for each instruction set, provided that `apply` has no calls and
//! no branch that cannot be a select. So conversions are written as scalar code, once.

use super::ahead::Ahead;
use super::{Cursor, Loop};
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

    /// Does the cells of one vector of `f32`s by an instruction made for that, and returns whether there is one. Only
    /// for a map with no second operand.
    #[inline(always)]
    unsafe fn at_once<V: Vector>(_from: *const u8, _to: *mut u8) -> bool {
        false
    }

    /// Whether the run should be done again in a type with more range.
    #[inline(always)]
    fn doubts(_: Self::From) -> bool {
        false
    }
}

/// Valid if each operand has the run's aligned cells in every row, and the output overlaps no input.
pub(crate) struct MapArgs {
    at: Cursor,
    rows: Loop,
    /// Contiguous. If the kernel broadcasts, the second operand may stand still instead.
    run: Loop,
    constants: Constants,
    doubted: Cell<bool>,
    ahead: *mut Ahead,
}

struct EachCell<F, const BROADCASTS: bool>(PhantomData<F>);

impl<F: Cellwise, const BROADCASTS: bool> Kernel for EachCell<F, BROADCASTS> {
    type Lane = u8;
    type Args = MapArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &MapArgs) {
        /// The cells between ticks.
        const STRETCH: usize = 256;
        // A copy, because a constant that had to be loaded in one arm of a select would make that a branch.
        let (MapArgs { at, rows, run, .. }, constants, mut doubted) = (args, &{ args.constants }, false);
        for row in 0..rows.len {
            for start in (0..run.len).step_by(STRETCH) {
                let (at, len) = (at.advanced(rows, row).advanced(run, start), STRETCH.min(run.len - start));
                let with: *const F::With =
                    if size_of::<F::With>() == 0 { std::ptr::dangling() } else { at.with.cast() };
                // SAFETY: these are the conditions of `MapArgs`.
                unsafe {
                    let from: &[F::From] = slice::from_raw_parts(at.from.cast(), len);
                    let to: &mut [MaybeUninit<F::To>] = slice::from_raw_parts_mut(at.to.cast(), len);
                    let (lanes, mut done) = (V::BYTES / size_of::<f32>(), 0);
                    for _ in 0..len.checked_div(lanes).unwrap_or(0) {
                        if F::at_once::<V>(from.as_ptr().add(done).cast(), to.as_mut_ptr().add(done).cast()) {
                            done += lanes;
                        }
                    }
                    let (from, to) = (&from[done..], &mut to[done..]);
                    doubted |= if BROADCASTS && run.with == 0 {
                        each_cell::<F, 0>(from, &[*with], to, constants)
                    } else {
                        each_cell::<F, 1>(from, slice::from_raw_parts(with, len), to, constants)
                    };
                    (*args.ahead).tick(len / 8);
                }
            }
        }
        args.doubted.set(doubted);
    }
}

/// Apart from its caller, because arguments are how the compiler learns that the slices do not overlap.
#[inline(always)]
fn each_cell<F: Cellwise, const STEP: usize>(
    from: &[F::From],
    with: &[F::With],
    to: &mut [MaybeUninit<F::To>],
    constants: &Constants,
) -> bool {
    let mut doubts = 0u32;
    for index in 0..to.len().min(from.len()).min(if STEP == 0 { usize::MAX } else { with.len() }) {
        to[index].write(F::apply(from[index], with[STEP * index], constants));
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
    /// Whether one cell of the second operand can serve a whole run.
    pub broadcasts: bool,
}

impl Map {
    pub fn new<F: Cellwise>(isa: Isa) -> Self {
        Self::compile::<F, false>(isa)
    }

    /// For a second operand that is often the same for all channels.
    pub fn broadcasting<F: Cellwise>(isa: Isa) -> Self {
        Self::compile::<F, true>(isa)
    }

    fn compile<F: Cellwise, const BROADCASTS: bool>(isa: Isa) -> Self {
        Self {
            kernel: Compiled::widest::<EachCell<F, BROADCASTS>>(isa),
            broadcasts: BROADCASTS,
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
    pub unsafe fn run(&self, at: Cursor, [rows, run]: [Loop; 2], offset: i64, seed: u64, ahead: &mut Ahead) -> bool {
        let args = MapArgs {
            at,
            rows,
            run,
            ahead,
            constants: Constants { offset, seed, ..self.constants },
            doubted: Cell::new(false),
        };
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
