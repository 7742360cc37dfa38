//! Copies to memory past the caches, so that the lines written are not read first.

use super::Isa;

pub(crate) const LINE: usize = 64;

/// Non-temporal stores, where they pay.
#[derive(Clone, Copy)]
pub(crate) struct Bypass(unsafe fn(*const u8, *mut u8, usize));

impl Bypass {
    /// Only AMD's processors have one, since that is where it has been measured to pay.
    pub fn new(isa: Isa) -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        if super::is_amd() {
            return match isa.level() {
                super::SimdLevel::Avx512 => Some(Self(x86::avx512)),
                super::SimdLevel::Avx2 => Some(Self(x86::avx2)),
                _ => None,
            };
        }
        let _ = isa;
        None
    }

    /// # Safety
    /// Both sides have this many lines and do not overlap, and `to` starts one. A [`fence`](Self::fence) comes before
    /// anything else touches them.
    pub unsafe fn copy(self, from: *const u8, to: *mut u8, lines: usize) {
        // SAFETY: passed on, and the processor has the level that this was made for.
        unsafe { self.0(from, to, lines) }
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
            #[target_feature(enable = $feature)]
            pub unsafe fn $name(from: *const u8, to: *mut u8, lines: usize) {
                for at in (0..lines * super::LINE).step_by(size_of::<$register>()) {
                    // SAFETY: the conditions of `Bypass::copy`.
                    unsafe { $stream(to.add(at).cast(), from.add(at).cast::<$register>().read_unaligned()) }
                }
            }
        };
    }

    copy!(avx512, "avx512f", __m512i, _mm512_stream_si512);
    copy!(avx2, "avx2", __m256i, _mm256_stream_si256);
}
