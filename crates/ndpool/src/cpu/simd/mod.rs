//! Instruction sets: which one to use, and how a kernel that is written once is compiled for each.
//!
//! All intrinsics are in this folder. It is our own because portable SIMD crates reserve AVX-512 for Ice Lake and
//! later, or lack the block loads that make transposition cheap.

#![cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), allow(unused, reason = "it has no vectors"))]

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod dispatch;
mod level;
#[cfg(target_arch = "aarch64")]
mod neon;
mod non_temporal;
mod one;
#[cfg(target_arch = "x86_64")]
mod sse2;
mod vector;

pub(crate) use dispatch::{Compiled, Kernel, LaneCounts, PermuteKernel, Preconditions, ShuffleKernel, Widths};
pub(crate) use level::Isa;
pub use level::{SimdLevel, simd_level};
pub(crate) use non_temporal::{LINE, NonTemporal};
pub(crate) use one::One;
pub(crate) use vector::{Kind, Lane, Permute, Shuffle, Vector};

/// Whether [`prefetch`] does anything on this target.
pub(crate) const CAN_PREFETCH: bool = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));

/// Asks for the cache line at `address`, which need not be valid: into the nearest cache if it is needed `SOON`.
#[inline(always)]
pub(crate) fn prefetch<const SOON: bool>(address: *const u8) {
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        if SOON { _mm_prefetch::<_MM_HINT_T0>(address.cast()) } else { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }
    // SAFETY: a prefetch never faults, and changes no register or memory.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        if SOON {
            std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        } else {
            std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        }
    }
    let _ = address;
}

/// [`prefetch`]es so many bytes from `start`.
#[inline(always)]
pub(crate) fn prefetch_range<const SOON: bool>(start: *const u8, bytes: usize) {
    for line in 0..bytes.div_ceil(LINE) {
        prefetch::<SOON>(start.wrapping_add(line * LINE));
    }
}

/// Holds back later loads until those so far are done.
#[inline(always)]
pub(crate) fn await_loads() {
    // SAFETY: SSE2 is part of x86-64.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_lfence()
    }
    // SAFETY: a barrier changes no register or memory.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("dsb ld", options(nostack, preserves_flags))
    }
}
