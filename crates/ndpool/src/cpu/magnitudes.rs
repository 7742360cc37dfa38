//! Looks through some weights for their range, and for any that a run refuses.

use crate::array::DType;
use crate::cpu::numbers::cell::Cell;
use crate::cpu::numbers::dispatch::with_type;
use crate::cpu::numbers::real::Real;
use crate::cpu::simd::{Compiled, Isa, Kernel, Preconditions, Vector};
use std::marker::PhantomData;

/// The least magnitude of some weights that is not 0, and the greatest.
#[derive(Clone, Copy)]
pub(crate) struct Magnitudes {
    pub least: f64,
    pub most: f64,
}

impl Magnitudes {
    /// Gives `None` if some weight is not finite, or is negative though they are not `signed`.
    ///
    /// # Safety
    /// `len` cells of this type lie side by side from `start`.
    pub unsafe fn of(isa: Isa, start: *const u8, dtype: DType, len: usize, signed: bool) -> Option<Self> {
        let kernel = match dtype {
            DType::F64 => Compiled::widest::<Search<f64, f64>>(isa),
            _ => with_type!(dtype, T => Compiled::widest::<Search<T, f32>>(isa)),
        };
        let args = SearchArgs { start, len, signed, found: None.into() };
        // SAFETY: the caller vouches for the cells.
        unsafe { kernel.call(&args) };
        args.found.get()
    }
}

/// The place and the value of the first weight for which [`Magnitudes::of`] gives `None`.
///
/// # Safety
/// As for that.
pub(crate) unsafe fn first_refused(start: *const u8, dtype: DType, len: usize, signed: bool) -> (usize, f64) {
    // SAFETY: the caller vouches for the cells.
    let weight = |cell: usize| with_type!(dtype, T => unsafe { start.cast::<T>().add(cell).read() }.to_f64());
    let is_refused = |&(_, weight): &(usize, f64)| !weight.is_finite() || (weight < 0.0 && !signed);
    (0..len).map(weight).enumerate().find(is_refused).unwrap_or((0, f64::NAN))
}

/// Valid if the cells are.
struct SearchArgs {
    start: *const u8,
    len: usize,
    signed: bool,
    found: std::cell::Cell<Option<Magnitudes>>,
}

impl Preconditions for SearchArgs {
    fn check(&self, _: usize) {
        assert!(!self.start.is_null());
    }
}

/// The compiler vectorises it, since the bits of floats without their signs sort as integers.
struct Search<T, R>(PhantomData<(T, R)>);

impl<T: Cell, R: Real> Kernel for Search<T, R> {
    type Lane = u8;
    type Args = SearchArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &SearchArgs) {
        let infinity = R::HIGHEST.bits();
        let (mut least, mut most, mut negative) = (infinity, 0, false);
        // SAFETY: the caller vouches for the cells.
        for &cell in unsafe { std::slice::from_raw_parts(args.start.cast::<T>(), args.len) } {
            let bits = R::of(cell).magnitude().bits();
            (least, most) = (least.min(if bits == 0 { infinity } else { bits }), most.max(bits));
            negative |= R::of(cell) < R::ZERO;
        }
        let [least, most] = [least, most].map(|bits| R::with_bits(bits).to_f64());
        args.found.set((most.is_finite() && (args.signed || !negative)).then_some(Magnitudes { least, most }));
    }
}
