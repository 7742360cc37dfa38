//! Rows of a pyramid's level, for a mean by factors of 1 and 2.
//!
//! ```text
//! for x in 0..len:
//!     sums[x] = the sum over the rows of row[2x] + row[2x + 1], or of row[x]
//!     means[x] = sums[x] / divisor
//! ```
//!
//! This is how images and volumes are nearly always downscaled. The general loops would take several steps, in floats.
//! Here small integers are summed in twice their size, and divided by a shift. The compiler vectorises the loop.

use crate::array::{DType, Element};
use crate::cpu::bounds::Reach;
use crate::cpu::simd::{Compiled, Isa, Kernel, Preconditions, Vector, prefetch_range};
use crate::cpu::tile::cursor::Loop;
use std::marker::PhantomData;
use std::mem::{MaybeUninit, transmute_copy};
use std::ops::Add;

/// The most rows that are added at once.
pub(crate) const MAX_ROWS: usize = 4;
/// The most cells that a sum may stand for.
pub(crate) const MAX_CELLS: usize = 256;

/// Valid if there are 1, 2 or 4 rows of `cells` aligned cells, and room that overlaps nothing for the results, at
/// each repeat.
#[derive(Clone, Copy)]
pub(crate) struct Rows {
    pub src: [*const u8; MAX_ROWS],
    pub rows: usize,
    pub cells: usize,
    /// Whether neighbours along a row are added too.
    pub pairs: bool,
    pub sums: *mut u8,
    pub means: *mut u8,
    /// The source's cells under each result but the last, and under the last.
    pub divisors: [usize; 2],
    /// Does it all again further on: `src` moves the rows, `dst` the means and `dst2` the sums.
    pub repeat: Loop,
    /// The bytes from each row to one that is worth prefetching meanwhile.
    pub prefetch_offset: isize,
    pub sizes: Sizes,
}

/// The bytes of a cell that is read, of a mean and of a sum.
#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    pub read: isize,
    pub mean: isize,
    pub sum: isize,
}

impl Preconditions for Rows {
    fn check(&self, _: usize) {
        assert!(matches!(self.rows, 1 | 2 | 4) && self.cells > 0 && !self.divisors.contains(&0));
        let Self { repeat, sizes: Sizes { read, mean, sum }, .. } = *self;
        for &row in &self.src[..self.rows] {
            Reach::of(row).along(repeat.len, repeat.src).along(self.cells, read).assert_granted("a halved row");
        }
        let results = self.cells.div_ceil(1 + usize::from(self.pairs));
        Reach::of(self.means).along(repeat.len, repeat.dst).along(results, mean).assert_granted("a row's means");
        Reach::of(self.sums).along(repeat.len, repeat.dst2).along(results, sum).assert_granted("a row's sums");
    }
}

/// A cell, of which `Sum` holds [`MAX_CELLS`].
trait Cell: Addend<Self::Sum> {
    type Sum: Element + Addend<Self::Sum> + Add<Output = Self::Sum>;

    /// The mean of `1 << shift` cells. `shift` is 1 to 8.
    fn shifted(sum: Self::Sum, shift: u32) -> Self;
    fn divided(sum: Self::Sum, divisor: usize) -> Self;
}

/// What is added up in `S`.
trait Addend<S>: Copy {
    fn one(self) -> S;
    fn two(pair: [Self; 2]) -> S;
}

macro_rules! integer_terms {
    ($($term:ident $pair:ident $sum:ident),*) => {$(
        impl Addend<$sum> for $term {
            #[inline(always)]
            fn one(self) -> $sum { self.into() }

            /// As the halves of one wider integer, since vectors shift more cheaply than they shuffle.
            #[inline(always)]
            fn two(pair: [Self; 2]) -> $sum {
                // SAFETY: integers of one size in all, in which any bits are valid.
                let pair = unsafe { transmute_copy::<[Self; 2], $pair>(&pair) };
                ((pair << Self::BITS >> Self::BITS) + (pair >> Self::BITS)) as $sum
            }
        }
    )*};
}

integer_terms!(u8 u16 u16, u16 u32 u16, u16 u32 u32, u32 u64 u32, i8 i16 i16, i16 i32 i16, i16 i32 i32, i32 i64 i32);

macro_rules! integers {
    ($($cell:ident $sum:ident),*) => {$(
        /// Means round to nearest, halves to even.
        impl Cell for $cell {
            type Sum = $sum;

            #[inline(always)]
            fn shifted(sum: $sum, shift: u32) -> Self {
                ((sum + ((1 << (shift - 1)) - 1) + (sum >> shift & 1)) >> shift) as Self
            }

            #[inline(always)]
            fn divided(sum: $sum, divisor: usize) -> Self {
                let floor = sum.div_euclid(divisor as $sum);
                let rest = sum.rem_euclid(divisor as $sum);
                (floor + $sum::from(2 * rest + (floor & 1) > divisor as $sum)) as Self
            }
        }
    )*};
}

integers!(u8 u16, i8 i16, u16 u32, i16 i32);

macro_rules! floats {
    ($($float:ident),*) => {$(
        impl Addend<$float> for $float {
            #[inline(always)]
            fn one(self) -> Self { self }
            #[inline(always)]
            fn two([a, b]: [Self; 2]) -> Self { a + b }
        }

        impl Cell for $float {
            type Sum = Self;

            #[inline(always)]
            fn shifted(sum: Self, shift: u32) -> Self { sum * ((1 << shift) as Self).recip() }
            #[inline(always)]
            fn divided(sum: Self, divisor: usize) -> Self { sum / divisor as Self }
        }
    )*};
}

floats!(f32, f64);

/// Rows of `F`, which is `T` or its sum, to means of type `T`.
struct Halve<F, T>(PhantomData<(F, T)>);

impl<F: Addend<T::Sum>, T: Cell> Kernel for Halve<F, T> {
    type Lane = u8;
    type Args = Rows;

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &Rows) {
        // SAFETY: each arm's constants are those that `args` describes.
        unsafe {
            match (args.rows, args.pairs) {
                (1, false) => rows::<F, T, 1, 1>(args),
                (2, false) => rows::<F, T, 2, 1>(args),
                (_, false) => rows::<F, T, 4, 1>(args),
                (1, true) => rows::<F, T, 1, 2>(args),
                (2, true) => rows::<F, T, 2, 2>(args),
                (_, true) => rows::<F, T, 4, 2>(args),
            }
        }
    }
}

/// # Safety
/// As for [`Kernel::run`], and `ROWS` and `WIDTH` are those of `args`.
#[cfg_attr(not(unoptimized), inline(always))]
unsafe fn rows<F: Addend<T::Sum>, T: Cell, const ROWS: usize, const WIDTH: usize>(args: &Rows) {
    let repeat = args.repeat;
    let mut args = *args;
    for _ in 0..repeat.len {
        // SAFETY: the pointers are those of one repeat, which the caller vouches for.
        unsafe { row::<F, T, ROWS, WIDTH>(&args) };
        args.src[..ROWS].iter_mut().for_each(|row| *row = row.wrapping_offset(repeat.src));
        (args.means, args.sums) = (args.means.wrapping_offset(repeat.dst), args.sums.wrapping_offset(repeat.dst2));
    }
}

/// # Safety
/// As for [`rows`], for one repeat.
#[inline(always)]
unsafe fn row<F: Addend<T::Sum>, T: Cell, const ROWS: usize, const WIDTH: usize>(args: &Rows) {
    let whole = args.cells / WIDTH;
    let len = args.cells.div_ceil(WIDTH);
    let [divisor, last_divisor] = args.divisors;
    let sums = args.sums.cast::<T::Sum>();
    let means = args.means.cast::<T>();
    // SAFETY: these are the conditions of `Rows`. A sum is read only once it has been written.
    unsafe {
        match whole {
            32.. => groups::<F, T, ROWS, WIDTH, 32>(args, whole),
            8.. => groups::<F, T, ROWS, WIDTH, 8>(args, whole),
            _ => groups::<F, T, ROWS, WIDTH, 1>(args, whole),
        }
        if whole < len {
            let cell = |row: usize| args.src[row].cast::<F>().add(args.cells - 1).read().one();
            sums.add(whole).write((1..ROWS).fold(cell(0), |sum, row| sum + cell(row)));
        }
        // Only ragged edges have a divisor that is no power of two.
        let shifts = divisor > 1 && divisor.is_power_of_two();
        let right = if shifts { len - usize::from(whole < len || last_divisor != divisor) } else { 0 };
        for x in right..len {
            means.add(x).write(T::divided(sums.add(x).read(), if x + 1 < len { divisor } else { last_divisor }));
        }
    }
}

/// Makes `len` results, which is 0 or at least `N`, in groups of `N`. The last group overlaps the one before.
///
/// # Safety
/// As for [`row`], which has at least `len` results.
#[inline(always)]
unsafe fn groups<F: Addend<T::Sum>, T: Cell, const ROWS: usize, const WIDTH: usize, const N: usize>(
    args: &Rows,
    len: usize,
) {
    let shift = args.divisors[0].ilog2().clamp(1, 8);
    for group in 0..len.div_ceil(N) {
        let start = (group * N).min(len - N);
        // SAFETY: `start + N <= len`, which the caller vouches for in each row and in both results.
        unsafe {
            let src: [&[[F; WIDTH]; N]; ROWS] =
                std::array::from_fn(|row| &*args.src[row].cast::<[F; WIDTH]>().add(start).cast());
            for row in src {
                let later = std::ptr::from_ref(row).cast::<u8>().wrapping_offset(args.prefetch_offset);
                prefetch_range::<false>(later, size_of_val(row));
            }
            let sums = args.sums.cast::<T::Sum>().add(start);
            let means = args.means.cast::<T>().add(start);
            one_group::<F, T, ROWS, WIDTH, N>(src, &mut *sums.cast(), &mut *means.cast(), shift);
        }
    }
}

/// This loop is a function of its own because the compiler learns only from arguments that arrays do not overlap.
#[inline(always)]
fn one_group<F: Addend<T::Sum>, T: Cell, const ROWS: usize, const WIDTH: usize, const N: usize>(
    src: [&[[F; WIDTH]; N]; ROWS],
    sums: &mut [MaybeUninit<T::Sum>; N],
    means: &mut [MaybeUninit<T>; N],
    shift: u32,
) {
    for x in 0..N {
        let term = |row: usize| {
            let cells = src[row][x];
            if WIDTH == 1 { cells[0].one() } else { F::two([cells[0], cells[WIDTH - 1]]) }
        };
        let sum = (1..ROWS).fold(term(0), |sum, row| sum + term(row));
        sums[x].write(sum);
        means[x].write(T::shifted(sum, shift));
    }
}

/// The kernels for one type of cell.
pub(crate) struct Halving {
    pub of_cells: Compiled<Rows>,
    pub of_sums: Compiled<Rows>,
    pub sum_type: DType,
}

impl Halving {
    pub fn new(dtype: DType, isa: Isa) -> Option<Self> {
        match dtype {
            DType::U8 => Some(Self::compile::<u8>(isa)),
            DType::I8 => Some(Self::compile::<i8>(isa)),
            DType::U16 => Some(Self::compile::<u16>(isa)),
            DType::I16 => Some(Self::compile::<i16>(isa)),
            DType::F32 => Some(Self::compile::<f32>(isa)),
            DType::F64 => Some(Self::compile::<f64>(isa)),
            _ => None,
        }
    }

    fn compile<T: Cell>(isa: Isa) -> Self {
        let of_cells = Compiled::widest::<Halve<T, T>>(isa);
        let of_sums = Compiled::widest::<Halve<T::Sum, T>>(isa);
        Self { of_cells, of_sums, sum_type: T::Sum::DTYPE }
    }
}
