//! 128-bit vectors, with only the instructions that every x86-64 processor has.

use super::vector::{Kind, Lane, Vector, bits, by_size, float, methods, repeated};
use std::arch::x86_64::*;
use std::marker::PhantomData;

#[derive(Clone, Copy)]
pub(super) struct Xmm<T>(__m128i, PhantomData<T>);

bits!(__m128i: __m128, __m128d);

#[inline(always)]
fn xmm<T>(bits: __m128i) -> Xmm<T> {
    Xmm(bits, PhantomData)
}

impl<T: Lane> Vector for Xmm<T> {
    type Lane = T;
    type Mask = __m128i;
    const LANES: usize = 16 / size_of::<T>();

    methods! {
        unsafe [fn splat(lane: T) -> Self] { xmm(_mm_set1_epi64x(repeated(lane))) }
        unsafe [fn load(src: *const u8) -> Self] { xmm(src.cast::<__m128i>().read_unaligned()) }
        unsafe [fn store(self, dst: *mut u8)] { dst.cast::<__m128i>().write_unaligned(self.0) }
        unsafe [fn load_blocks(src: *const u8, _: isize) -> Self] { Self::load(src) }
        unsafe [fn store_blocks(self, dst: *mut u8, _: isize)] { self.store(dst) }

        [fn add(self, other: Self) -> Self] {
            xmm(match T::KIND {
                Kind::U8 => _mm_add_epi8(self.0, other.0),
                Kind::I16 => _mm_add_epi16(self.0, other.0),
                Kind::I64 => _mm_add_epi64(self.0, other.0),
                _ => float!(_mm_add_ps, _mm_add_pd; self.0, other.0),
            })
        }
        [fn add_bits(self, other: Self) -> Self] {
            xmm(if size_of::<T>() == 4 { _mm_add_epi32(self.0, other.0) } else { _mm_add_epi64(self.0, other.0) })
        }
        [fn sub(self, other: Self) -> Self] {
            xmm(match T::KIND {
                Kind::U8 => _mm_sub_epi8(self.0, other.0),
                Kind::I16 => _mm_sub_epi16(self.0, other.0),
                Kind::I32 => _mm_sub_epi32(self.0, other.0),
                Kind::I64 => _mm_sub_epi64(self.0, other.0),
                _ => float!(_mm_sub_ps, _mm_sub_pd; self.0, other.0),
            })
        }
        [fn div(self, other: Self) -> Self] { xmm(float!(_mm_div_ps, _mm_div_pd; self.0, other.0)) }
        [fn sqrt(self) -> Self] { xmm(float!(_mm_sqrt_ps, _mm_sqrt_pd; self.0)) }
        [fn mul(self, other: Self) -> Self] { xmm(float!(_mm_mul_ps, _mm_mul_pd; self.0, other.0)) }
        // Given a NaN, the float instructions return their second operand. A mask of ones is a NaN for the first.
        [fn max(self, other: Self) -> Self] {
            let a = self.0;
            let b = other.0;
            match T::KIND {
                Kind::U8 => xmm(_mm_max_epu8(a, b)),
                Kind::I16 => xmm(_mm_max_epi16(a, b)),
                Kind::I32 => self.select(_mm_cmpgt_epi32(a, b), other),
                Kind::I64 => {
                    // The high halves decide. Where they are equal, the borrow of `b - a` from the low halves does.
                    let borrow = _mm_and_si128(_mm_cmpeq_epi32(a, b), _mm_sub_epi64(b, a));
                    self.select(_mm_shuffle_epi32::<0b11_11_01_01>(_mm_or_si128(_mm_cmpgt_epi32(a, b), borrow)), other)
                }
                _ => xmm(_mm_or_si128(other.is_nan(), float!(_mm_max_ps, _mm_max_pd; b, a))),
            }
        }
        [fn min(self, other: Self) -> Self] {
            match T::KIND {
                Kind::U8 => xmm(_mm_min_epu8(self.0, other.0)),
                Kind::I16 => xmm(_mm_min_epi16(self.0, other.0)),
                Kind::I32 | Kind::I64 => self.xor(other).xor(self.max(other)),
                _ => xmm(_mm_or_si128(other.is_nan(), self.min_ignoring_nan(other).0)),
            }
        }
        [fn max_ignoring_nan(self, other: Self) -> Self] { xmm(float!(_mm_max_ps, _mm_max_pd; other.0, self.0)) }
        [fn min_ignoring_nan(self, other: Self) -> Self] { xmm(float!(_mm_min_ps, _mm_min_pd; other.0, self.0)) }
        [fn flip_negative(self) -> Self] {
            xmm(_mm_xor_si128(self.0, _mm_and_si128(_mm_srai_epi16::<15>(self.0), _mm_set1_epi16(i16::MAX))))
        }

        [fn same(self, other: Self) -> Self] {
            let a = self.0;
            let b = other.0;
            xmm(by_size!(_mm_cmpeq_epi8(a, b), _mm_cmpeq_epi16(a, b), self.equals(other), self.equals(other)))
        }
        [fn and(self, other: Self) -> Self] { xmm(_mm_and_si128(self.0, other.0)) }
        [fn xor(self, other: Self) -> Self] { xmm(_mm_xor_si128(self.0, other.0)) }

        [fn exceeds(self, other: Self) -> __m128i] { float!(_mm_cmpgt_ps, _mm_cmpgt_pd; self.0, other.0) }
        [fn equals(self, other: Self) -> __m128i] {
            let words = _mm_cmpeq_epi32(self.0, other.0);
            if size_of::<T>() == 4 { words } else { _mm_and_si128(words, _mm_shuffle_epi32::<0b10_11_00_01>(words)) }
        }
        [fn within(self, end: Self) -> __m128i] {
            // Flipping the signs makes a signed comparison an unsigned one.
            let signs = _mm_set1_epi32(i32::MIN);
            let words = _mm_cmpgt_epi32(_mm_xor_si128(end.0, signs), _mm_xor_si128(self.0, signs));
            if size_of::<T>() == 4 { words } else { _mm_shuffle_epi32::<0b10_10_00_00>(words) }
        }
        [fn any(mask: __m128i) -> bool] { _mm_movemask_epi8(mask) != 0 }
        [fn high_bits(self) -> u64] { _mm_movemask_epi8(self.0).cast_unsigned().into() }
        [fn is_nan(self) -> __m128i] { float!(_mm_cmpunord_ps, _mm_cmpunord_pd; self.0, self.0) }
        [fn either(a: __m128i, b: __m128i) -> __m128i] { _mm_or_si128(a, b) }
        [fn select(self, mask: __m128i, other: Self) -> Self] {
            xmm(_mm_or_si128(_mm_and_si128(mask, self.0), _mm_andnot_si128(mask, other.0)))
        }

        [fn interleave(self, other: Self) -> Self] {
            let even = match size_of::<T>() {
                1 => _mm_set1_epi16(0xFF),
                2 => _mm_set1_epi32(0xFFFF),
                4 => _mm_set1_epi64x(0xFFFF_FFFF),
                _ => _mm_set_epi64x(0, -1),
            };
            self.select(even, other)
        }
        [fn deinterleave(self) -> Self] {
            const EVENS_FIRST: i32 = 0b11_01_10_00;
            xmm(match size_of::<T>() {
                1 => _mm_packus_epi16(_mm_and_si128(self.0, _mm_set1_epi16(0xFF)), _mm_srli_epi16::<8>(self.0)),
                2 => {
                    let halves = _mm_shufflehi_epi16::<EVENS_FIRST>(_mm_shufflelo_epi16::<EVENS_FIRST>(self.0));
                    _mm_shuffle_epi32::<EVENS_FIRST>(halves)
                }
                4 => _mm_shuffle_epi32::<EVENS_FIRST>(self.0),
                _ => self.0,
            })
        }
        [fn zip(self, other: Self) -> [Self; 2]] {
            let a = self.0;
            let b = other.0;
            match size_of::<T>() {
                1 => [xmm(_mm_unpacklo_epi8(a, b)), xmm(_mm_unpackhi_epi8(a, b))],
                2 => [xmm(_mm_unpacklo_epi16(a, b)), xmm(_mm_unpackhi_epi16(a, b))],
                4 => [xmm(_mm_unpacklo_epi32(a, b)), xmm(_mm_unpackhi_epi32(a, b))],
                _ => [xmm(_mm_unpacklo_epi64(a, b)), xmm(_mm_unpackhi_epi64(a, b))],
            }
        }
    }
}
