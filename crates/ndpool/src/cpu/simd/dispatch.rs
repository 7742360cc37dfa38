//! Compiles a kernel for each instruction set, and chooses among the copies.

use super::one::One;
use super::vector::{Lane, Permute, Shuffle, Vector};
use super::{Isa, SimdLevel};
use arrayvec::ArrayVec;

/// Declares a kernel's entry for one vector. As methods, entries are compiled with their kernel's file, and so in
/// parallel, where free functions would all be compiled with this one.
macro_rules! entry {
    ($name:ident, $vector:ty $(, $features:literal)?) => {
        /// # Safety
        /// As for `run`.
        $(#[target_feature(enable = $features)])?
        unsafe fn $name(args: &Self::Args) {
            // SAFETY: only `Compiled::call` calls an entry, and its preconditions are the kernel's.
            unsafe { Self::run::<$vector>(args) }
        }
    };
}

/// A loop that is written once for vectors of any width.
pub(crate) trait Kernel {
    type Lane: Lane;
    type Args;

    /// Must be `#[inline(always)]`, as must all that it calls, to be compiled with the entry's instructions.
    /// Unoptimised builds need not be: see `build.rs`.
    ///
    /// # Safety
    /// The processor has `V`, and `args` meets the conditions that its type states.
    unsafe fn run<V: Vector<Lane = Self::Lane>>(args: &Self::Args);

    #[cfg(target_arch = "x86_64")]
    entry!(avx512, super::avx512::Zmm<Self::Lane>, "avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c,popcnt");
    #[cfg(target_arch = "x86_64")]
    entry!(avx2, super::avx2::Ymm<Self::Lane>, "avx2,fma,f16c,popcnt");
    #[cfg(target_arch = "x86_64")]
    entry!(sse2, super::sse2::Xmm<Self::Lane>);
    #[cfg(target_arch = "aarch64")]
    entry!(neon, super::neon::Quad<Self::Lane>);
    entry!(one_lane, One<Self::Lane>);
}

/// A loop that needs more of its vectors than most instruction sets have.
pub(crate) trait ShuffleKernel {
    type Lane: Lane;
    type Args;

    /// As [`Kernel::run`].
    unsafe fn run<V: Shuffle<Lane = Self::Lane>>(args: &Self::Args);

    #[cfg(target_arch = "x86_64")]
    entry!(avx512, super::avx512::Zmm<Self::Lane>, "avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c,popcnt");
    #[cfg(target_arch = "x86_64")]
    entry!(vbmi, super::avx512::Zmm<Self::Lane>, "avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi,avx2,fma,f16c,popcnt");
}

/// A loop whose scalar form is so slow that even the permutes of AVX2 beat it.
pub(crate) trait PermuteKernel {
    type Lane: Lane;
    type Args;

    /// As [`Kernel::run`].
    unsafe fn run<V: Permute<Lane = Self::Lane>>(args: &Self::Args);

    #[cfg(target_arch = "x86_64")]
    entry!(avx2, super::avx2::Ymm<Self::Lane>, "avx2,fma,f16c,popcnt");
}

impl<K: PermuteKernel> ShuffleKernel for K {
    type Lane = K::Lane;
    type Args = K::Args;

    #[inline(always)]
    unsafe fn run<V: Shuffle<Lane = K::Lane>>(args: &K::Args) {
        // SAFETY: the two have the same preconditions.
        unsafe { <K as PermuteKernel>::run::<V>(args) }
    }
}

/// The arguments of a kernel.
pub(crate) trait Preconditions {
    /// Asserts those of their preconditions that show without knowing the arrays. It is a [debug check](debug_check).
    fn check(&self, lanes: usize);
}

/// A kernel at one vector width.
pub(crate) struct Compiled<A> {
    pub lanes: usize,
    entry: unsafe fn(&A),
}

impl<A> Clone for Compiled<A> {
    fn clone(&self) -> Self {
        Self { lanes: self.lanes, entry: self.entry }
    }
}

impl<A> Compiled<A> {
    /// `entry` is `K`'s, for vectors of `bytes`.
    fn new<K: Kernel>(entry: unsafe fn(&A), bytes: usize) -> Self {
        Self { lanes: (bytes / size_of::<K::Lane>()).max(1), entry }
    }

    /// The same for a kernel that takes runs of any length, however wide its vectors are.
    pub fn for_any_run(self) -> Self {
        Self { lanes: 1, ..self }
    }

    /// A function that has no use for vectors.
    pub fn scalar(entry: unsafe fn(&A)) -> Self {
        Self { lanes: 1, entry }
    }

    pub fn one_lane<K: Kernel<Args = A>>() -> Self {
        Self::new::<K>(K::one_lane, 0)
    }

    /// The kernel at the full width of `isa`.
    pub fn widest<K: Kernel<Args = A>>(isa: Isa) -> Self {
        match isa.level() {
            #[cfg(target_arch = "x86_64")]
            SimdLevel::Avx512 => Self::new::<K>(K::avx512, 64),
            #[cfg(target_arch = "x86_64")]
            SimdLevel::Avx2 => Self::new::<K>(K::avx2, 32),
            #[cfg(target_arch = "aarch64")]
            SimdLevel::Neon => Self::new::<K>(K::neon, 16),
            #[cfg(target_arch = "x86_64")]
            _ => Self::new::<K>(K::sse2, 16),
            #[cfg(not(target_arch = "x86_64"))]
            _ => Self::one_lane::<K>(),
        }
    }

    /// The kernel on vectors of 16 bytes, if `isa` has any.
    pub fn narrowest<K: Kernel<Args = A>>(isa: Isa) -> Option<Self> {
        match isa.level() {
            #[cfg(target_arch = "x86_64")]
            _ => Some(Self::new::<K>(K::sse2, 16)),
            #[cfg(target_arch = "aarch64")]
            SimdLevel::Neon => Some(Self::new::<K>(K::neon, 16)),
            #[cfg(not(target_arch = "x86_64"))]
            _ => None,
        }
    }

    /// The kernel at the full width of `isa`, if that can shuffle its lanes.
    pub fn shuffling<K: ShuffleKernel<Args = A>>(isa: Isa) -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        if const { K::Lane::HAS_VECTORS } && isa.level() == SimdLevel::Avx512 {
            let lanes = 64 / size_of::<K::Lane>();
            return if const { size_of::<K::Lane>() == 1 } {
                std::arch::is_x86_feature_detected!("avx512vbmi").then_some(Self { lanes, entry: K::vbmi })
            } else {
                Some(Self { lanes, entry: K::avx512 })
            };
        }
        let _ = isa;
        None
    }

    /// The kernel at the full width of `isa`, if that can permute its lanes.
    pub fn permuting<K: PermuteKernel<Args = A>>(isa: Isa) -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        if const { size_of::<K::Lane>() == 4 } && isa.level() == SimdLevel::Avx2 {
            return Some(Self { lanes: 8, entry: K::avx2 });
        }
        Self::shuffling::<K>(isa)
    }

    /// # Safety
    /// `args` meets the conditions that its type states.
    pub unsafe fn call(&self, args: &A)
    where
        A: Preconditions,
    {
        if cfg!(debug_checks) {
            args.check(self.lanes);
        }
        // SAFETY: an entry is only ever made for an `Isa`, which the processor has.
        unsafe { (self.entry)(args) }
    }
}

/// A kernel at every vector width that an instruction set offers, down to one lane.
///
/// A run of cells goes to the widest vector that fits in it, and its last vector overlaps the one before. So no
/// kernel has a masked or scalar tail, or touches a byte outside the run.
pub(crate) struct Widths<A>(ArrayVec<Compiled<A>, 4>);

impl<A> Clone for Widths<A> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<A> From<Compiled<A>> for Widths<A> {
    fn from(only: Compiled<A>) -> Self {
        Self([only].into_iter().collect())
    }
}

impl<A> Widths<A> {
    pub fn new<K: Kernel<Args = A>>(isa: Isa) -> Self {
        let mut widths = ArrayVec::new();
        if const { K::Lane::HAS_VECTORS } {
            widths.push(Compiled::widest::<K>(isa));
            #[cfg(target_arch = "x86_64")]
            match isa.level() {
                SimdLevel::Avx512 => widths.extend([Compiled::new::<K>(K::avx2, 32), Compiled::new::<K>(K::sse2, 16)]),
                SimdLevel::Avx2 => widths.push(Compiled::new::<K>(K::sse2, 16)),
                _ => {}
            }
        }
        widths.push(Compiled::one_lane::<K>());
        Self(widths)
    }

    /// The same without vectors of more than 32 bytes.
    pub fn up_to_32_bytes<K: Kernel<Args = A>>(isa: Isa) -> Self {
        let mut widths = ArrayVec::new();
        if const { K::Lane::HAS_VECTORS } {
            #[cfg(target_arch = "x86_64")]
            if matches!(isa.level(), SimdLevel::Avx2 | SimdLevel::Avx512) {
                widths.push(Compiled::new::<K>(K::avx2, 32));
            }
            widths.extend(Compiled::narrowest::<K>(isa));
        }
        widths.push(Compiled::one_lane::<K>());
        Self(widths)
    }

    /// The widest kernel whose vectors fit in `len` cells.
    pub fn fitting(&self, len: usize) -> &Compiled<A> {
        self.0.iter().find(|width| width.lanes <= len).unwrap_or(&self.0[self.0.len() - 1])
    }

    /// The lanes of the widest vector.
    pub fn lanes(&self) -> usize {
        self.0[0].lanes
    }

    /// How many vectors it takes to cover `len` cells.
    pub fn vectors(&self, len: usize) -> usize {
        len.div_ceil(self.fitting(len).lanes)
    }
}

/// The lanes of each vector that a kernel has, widest first.
#[derive(Clone)]
pub(crate) struct LaneCounts(ArrayVec<usize, 4>);

impl<A> From<&Widths<A>> for LaneCounts {
    fn from(widths: &Widths<A>) -> Self {
        Self(widths.0.iter().map(|width| width.lanes).collect())
    }
}

impl LaneCounts {
    pub fn widest(&self) -> usize {
        self.0[0]
    }

    /// As [`Widths::vectors`].
    pub fn vectors(&self, len: usize) -> usize {
        len.div_ceil(self.0.iter().copied().find(|&lanes| lanes <= len).unwrap_or(1))
    }
}
