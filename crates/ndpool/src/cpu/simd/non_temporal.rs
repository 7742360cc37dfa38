//! Non-temporal stores, which write to memory past the caches, so that the lines are not read first.

use super::Isa;
use crate::array::debug_check;

pub(crate) const LINE: usize = 64;

/// A copy with non-temporal stores.
#[derive(Clone, Copy)]
pub(crate) struct NonTemporal(unsafe fn(*const u8, *mut u8, usize));

impl NonTemporal {
    /// Only x86-64 has them.
    pub fn new(isa: Isa) -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        return Some(Self(match isa.level() {
            super::SimdLevel::Avx512 => x86::avx512,
            super::SimdLevel::Avx2 => x86::avx2,
            _ => x86::sse2,
        }));
        #[cfg(not(target_arch = "x86_64"))]
        Some(isa).and(None)
    }

    /// # Safety
    /// Both sides have this many lines and do not overlap, and `dst` starts one. A [`fence`](Self::fence) comes before
    /// anything else touches them.
    pub unsafe fn copy(self, src: *const u8, dst: *mut u8, lines: usize) {
        debug_check!(dst.addr().is_multiple_of(LINE));
        // SAFETY: the lines are valid by the precondition, and the processor has the level that this was made for.
        unsafe { self.0(src, dst, lines) }
    }

    /// Orders the copies so far like ordinary stores.
    pub fn fence(self) {
        // SAFETY: SSE is part of x86-64.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::x86_64::_mm_sfence()
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    macro_rules! copy {
        ($name:ident, $feature:literal, $register:ty, $stream:ident) => {
            /// # Safety
            /// As for `NonTemporal::copy`.
            #[target_feature(enable = $feature)]
            pub unsafe fn $name(src: *const u8, dst: *mut u8, lines: usize) {
                for at in (0..lines * super::LINE).step_by(size_of::<$register>()) {
                    // SAFETY: the conditions of `NonTemporal::copy`.
                    unsafe { $stream(dst.add(at).cast(), src.add(at).cast::<$register>().read_unaligned()) }
                }
            }
        };
    }

    copy!(avx512, "avx512f", __m512i, _mm512_stream_si512);
    copy!(sse2, "sse2", __m128i, _mm_stream_si128);
    copy!(avx2, "avx2", __m256i, _mm256_stream_si256);
}
