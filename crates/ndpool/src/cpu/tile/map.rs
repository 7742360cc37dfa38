//! Applies a function to each cell of a run.
//!
//! ```text
//! for x in 0..len:
//!     dst[x] = apply(src[x], src2[x], constants)
//! ```
//!
//! The compiler vectorises this loop as it stands, for each instruction set, provided that `apply` has no calls and
//! no branch that cannot be a select. So conversions are written as scalar code, once.

use super::Tile;
use super::cursor::{Cursor, Loop};
use super::nest::{Nest, VectorCost};
use super::prefetch::Prefetcher;
use super::scratch::Workspace;
use super::step::{Action, Walk};
use crate::cpu::simd::{Compiled, Isa, Kernel, Preconditions, Vector, Widths};
use crate::cpu::tuning::Choice;
use crate::op::{Formula, Type};
use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// The cells between two ticks of the prefetcher.
const MAP_STRETCH: usize = 256;

/// The arguments of a map that are the same for every cell. Each map says what it makes of them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Constants {
    /// What to add to each entry of a table that was made for another tile.
    pub offset: i64,
    pub seed: u64,
    pub integer: i128,
    /// How far a cell may lie above the integer.
    pub span: u64,
    pub real: f64,
    /// What rounding takes from `1 / real`. A root of a very large or small number would show it.
    pub reciprocal_residue: f64,
    /// The floor is 0 unless there is one. The unset bytes of an `Option` might set the overflow flag.
    pub floor: f64,
    pub has_floor: bool,
}

/// A function of one cell.
pub(crate) trait Cellwise {
    type Src: Copy;
    /// The second operand, or `()`.
    type Src2: Copy;
    type Dst: Copy;

    fn apply(cell: Self::Src, src2: Self::Src2, constants: &Constants) -> Self::Dst;

    /// Maps as many cells as a vector has `f32`s with an instruction that compilers do not find by themselves. Returns
    /// whether there is one. It is only for a map without a second operand.
    ///
    /// # Safety
    /// The processor has `V`, and that many cells are valid on both sides.
    #[inline(always)]
    unsafe fn at_once<V: Vector>(_src: *const u8, _dst: *mut u8) -> bool {
        false
    }

    /// Whether the cell stops the run: to be done again in a type with more range, or with an error.
    #[inline(always)]
    fn out_of_range(_: Self::Src, _: &Constants) -> bool {
        false
    }
}

/// Valid if each operand has the run's aligned cells in every row, and the output overlaps no input.
pub(crate) struct MapArgs {
    pub(crate) at: Cursor,
    pub(crate) rows: Loop,
    /// Contiguous. If the kernel broadcasts, the second operand may stand still instead.
    pub(crate) run: Loop,
    constants: Constants,
    /// The formula of a map which runs one.
    pub(crate) formula: *const Formula,
    out_of_range: Cell<bool>,
    pub(crate) prefetcher: *mut Prefetcher,
}

impl Preconditions for MapArgs {
    fn check(&self, _: usize) {
        assert!(!self.at.src.is_null() && self.at.src != self.at.dst, "a map does not work in place");
    }
}

struct EachCell<F, const BROADCASTS: bool>(PhantomData<F>);

impl<F: Cellwise, const BROADCASTS: bool> Kernel for EachCell<F, BROADCASTS> {
    type Lane = u8;
    type Args = MapArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &MapArgs) {
        // A copy, because a constant that had to be loaded in one arm of a select would make that a branch.
        let MapArgs { at, rows, run, .. } = args;
        let constants = &{ args.constants };
        let mut out_of_range = false;
        for row in 0..rows.len {
            let mut start = 0;
            while start < run.len {
                let at = at.advanced(rows, row).advanced(run, start);
                let len = MAP_STRETCH.min(run.len - start);
                start += len;
                let src2: *const F::Src2 =
                    if size_of::<F::Src2>() == 0 { std::ptr::dangling() } else { at.src2.cast() };
                // SAFETY: these are the conditions of `MapArgs`.
                unsafe {
                    let src: &[F::Src] = slice::from_raw_parts(at.src.cast(), len);
                    let dst: &mut [MaybeUninit<F::Dst>] = slice::from_raw_parts_mut(at.dst.cast(), len);
                    let lanes = V::BYTES / size_of::<f32>();
                    let mut done = 0;
                    while done + lanes <= len
                        && F::at_once::<V>(src.as_ptr().add(done).cast(), dst.as_mut_ptr().add(done).cast())
                    {
                        done += lanes;
                    }
                    let src = &src[done..];
                    let dst = &mut dst[done..];
                    out_of_range |= if BROADCASTS && run.src2 == 0 {
                        each_cell::<F, 0>(src, &[*src2], dst, constants)
                    } else {
                        each_cell::<F, 1>(src, slice::from_raw_parts(src2, len), dst, constants)
                    };
                    (*args.prefetcher).tick(len / 8);
                }
            }
        }
        args.out_of_range.set(out_of_range);
    }
}

/// This loop is a function of its own because the compiler learns only from arguments that slices do not overlap.
#[inline(always)]
fn each_cell<F: Cellwise, const STRIDE: usize>(
    src: &[F::Src],
    src2: &[F::Src2],
    dst: &mut [MaybeUninit<F::Dst>],
    constants: &Constants,
) -> bool {
    let mut out_of_range = 0u32;
    for index in 0..dst.len().min(src.len()).min(if STRIDE == 0 { usize::MAX } else { src2.len() }) {
        dst[index].write(F::apply(src[index], src2[STRIDE * index], constants));
        out_of_range |= u32::from(F::out_of_range(src[index], constants));
    }
    out_of_range != 0
}

/// A [`Cellwise`] function, compiled.
#[derive(Clone)]
pub(crate) struct Map {
    kernels: Widths<MapArgs>,
    pub formula: Option<Arc<Formula>>,
    constants: Constants,
    /// The bytes of one cell of each operand.
    pub src_size: usize,
    pub src2_size: usize,
    pub dst_size: usize,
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
            kernels: Compiled::widest::<EachCell<F, BROADCASTS>>(isa).into(),
            formula: None,
            broadcasts: BROADCASTS,
            constants: Constants::default(),
            src_size: size_of::<F::Src>(),
            src2_size: size_of::<F::Src2>(),
            dst_size: size_of::<F::Dst>(),
        }
    }

    /// A map whose kernels run this formula.
    pub(crate) fn of_formula(kernels: Widths<MapArgs>, formula: &Arc<Formula>) -> Self {
        let (src, src2) = formula.operand_types();
        Self {
            kernels,
            formula: Some(Arc::clone(formula)),
            broadcasts: false,
            constants: Constants::default(),
            src_size: src.size(),
            src2_size: src2.map_or(0, Type::size),
            dst_size: formula.result_type().size(),
        }
    }

    pub fn integer(mut self, integer: i128) -> Self {
        self.constants.integer = integer;
        self
    }

    /// Sets the integer and the span, for cells from `least` to `most`.
    pub fn bounds(mut self, least: i128, most: i128) -> Self {
        self.constants.span = (most - least).try_into().expect("the bounds are less than 2^64 apart");
        self.integer(least)
    }

    pub fn real(mut self, real: f64) -> Self {
        self.constants.real = real;
        self.constants.reciprocal_residue = real.recip().mul_add(-real, 1.0) / real;
        self
    }

    pub fn floor(mut self, floor: Option<f64>) -> Self {
        (self.constants.floor, self.constants.has_floor) = (floor.unwrap_or(0.0), floor.is_some());
        self
    }

    /// Returns whether any cell is [out of range](Cellwise::out_of_range).
    ///
    /// # Safety
    /// The conditions of [`MapArgs`].
    pub unsafe fn run(
        &self,
        at: Cursor,
        [rows, run]: [Loop; 2],
        offset: i64,
        seed: u64,
        prefetcher: &mut Prefetcher,
    ) -> bool {
        let args = MapArgs {
            at,
            rows,
            run,
            prefetcher,
            constants: Constants { offset, seed, ..self.constants },
            formula: self.formula.as_ref().map_or(std::ptr::null(), Arc::as_ptr),
            out_of_range: Cell::new(false),
        };
        // SAFETY: the kernel fits the run, the formula outlives the call, and the caller vouches for the cells.
        unsafe { self.kernels.fitting(run.len).call(&args) };
        args.out_of_range.get()
    }
}

/// Declares a [`Cellwise`] function.
macro_rules! cellwise {
    ($(
        $(#[$doc:meta])*
        $name:ident $(<$($generic:ident: $bound:path),*>)?
        ($cell:ident: $src:ty, $src2:tt: $src2_type:ty, $constants:pat) -> $dst:ty $body:block
    )*) => {$(
        $(#[$doc])*
        pub(crate) struct $name $(<$($generic),*>(std::marker::PhantomData<($($generic,)*)>))?;

        impl $(<$($generic: $bound),*>)? $crate::cpu::tile::map::Cellwise for $name $(<$($generic),*>)? {
            type Src = $src;
            type Src2 = $src2_type;
            type Dst = $dst;

            #[inline(always)]
            fn apply($cell: $src, $src2: $src2_type, $constants: &$crate::cpu::tile::map::Constants) -> $dst $body
        }
    )*};
}

pub(crate) use cellwise;

impl Action for Map {
    fn name(&self) -> Choice {
        Choice("Map")
    }

    unsafe fn run(&self, tile: &Tile<'_>, walk: &mut Walk<'_>, workspace: &mut Workspace) {
        let Workspace { prefetcher, checkpoint, .. } = workspace;
        let mut nest = Nest::default();
        walk.nest(&mut nest, None);
        let [src, dst, src2] = [self.src_size, self.dst_size, self.src2_size].map(|size| size as isize);
        let run = nest
            .pop_if(|run| (run.src, run.dst) == (src, dst) && (run.src2 == src2 || (run.src2 == 0 && self.broadcasts)));
        let loops = [Loop::ONCE, nest.pop(), run];
        nest.for_each_piece(walk.at, loops, VectorCost { lanes: 1, cycles: 1 }, checkpoint, |at, [_, rows, run]| {
            // SAFETY: the run is contiguous in every operand, or does not move in one that the map can broadcast.
            if unsafe { Self::run(self, at, [rows, run], walk.table_offset, tile.shared.arrays.seed, prefetcher) } {
                tile.out_of_range.store(true, Relaxed);
            }
        });
    }
}
