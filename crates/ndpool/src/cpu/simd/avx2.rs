//! 256-bit vectors.

use super::vector::{Kind, Lane, Permute, Vector, bits, by_size, float, methods, repeated};
use std::arch::x86_64::*;
use std::marker::PhantomData;

#[derive(Clone, Copy)]
pub(super) struct Ymm<T>(__m256i, PhantomData<T>);

bits!(__m256i: __m256, __m256d);

#[inline(always)]
fn ymm<T>(bits: __m256i) -> Ymm<T> {
    Ymm(bits, PhantomData)
}

/// The byte shuffle that puts a block's even lanes, of one or two bytes, before its odd ones.
#[inline(always)]
pub(super) fn deinterleave_block<T>() -> __m128i {
    let bytes: [u8; 16] = match size_of::<T>() {
        1 => [0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15],
        _ => [0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15],
    };
    // SAFETY: any sixteen bytes are a register.
    unsafe { std::mem::transmute(bytes) }
}

impl<T: Lane> Vector for Ymm<T> {
    type Lane = T;
    type Mask = __m256i;
    const LANES: usize = 32 / size_of::<T>();

    methods! {
        unsafe [fn splat(lane: T) -> Self] {
            ymm(match size_of::<T>() {
                4 => _mm256_set1_epi32(repeated(lane) as i32),
                _ => _mm256_set1_epi64x(repeated(lane)),
            })
        }
        unsafe [fn load(src: *const u8) -> Self] { ymm(src.cast::<__m256i>().read_unaligned()) }
        unsafe [fn store(self, dst: *mut u8)] { dst.cast::<__m256i>().write_unaligned(self.0) }
        unsafe [fn load_blocks(src: *const u8, stride: isize) -> Self] {
            ymm(_mm256_loadu2_m128i(src.offset(stride).cast(), src.cast()))
        }
        unsafe [fn store_blocks(self, dst: *mut u8, stride: isize)] {
            _mm256_storeu2_m128i(dst.offset(stride).cast(), dst.cast(), self.0)
        }
        unsafe [fn load_bytes(src: *const u8) -> Self] {
            ymm(match size_of::<T>() {
                4 => _mm256_cvtepu8_epi32(_mm_loadu_si64(src)),
                _ => _mm256_cvtepu8_epi64(_mm_loadu_si32(src)),
            })
        }
        unsafe [fn store_bytes(self, dst: *mut u8)] {
            let lowest = _mm256_set1_epi32(if size_of::<T>() == 4 { 0x0C08_0400 } else { 0x0800 });
            let bytes = _mm256_shuffle_epi8(self.0, lowest);
            let low = _mm256_castsi256_si128(bytes);
            let high = _mm256_extracti128_si256::<1>(bytes);
            match size_of::<T>() {
                4 => _mm_storeu_si64(dst, _mm_unpacklo_epi32(low, high)),
                _ => _mm_storeu_si32(dst, _mm_unpacklo_epi16(low, high)),
            }
        }
        [fn bytes_to_floats(self) -> Self] { ymm(_mm256_cvtepi32_ps(self.0).bits()) }
        unsafe [fn convert_halves<const NARROW: bool>(src: *const u8, dst: *mut u8) -> bool] {
            if NARROW {
                dst.cast::<__m128i>().write_unaligned(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm256_loadu_ps(src.cast())));
            } else {
                _mm256_storeu_ps(dst.cast(), _mm256_cvtph_ps(src.cast::<__m128i>().read_unaligned()));
            }
            true
        }

        [fn add(self, other: Self) -> Self] {
            ymm(match T::KIND {
                Kind::U8 => _mm256_add_epi8(self.0, other.0),
                Kind::I16 => _mm256_add_epi16(self.0, other.0),
                Kind::I64 => _mm256_add_epi64(self.0, other.0),
                _ => float!(_mm256_add_ps, _mm256_add_pd; self.0, other.0),
            })
        }
        [fn add_bits(self, other: Self) -> Self] {
            ymm(if size_of::<T>() == 4 { _mm256_add_epi32(self.0, other.0) } else { _mm256_add_epi64(self.0, other.0) })
        }
        [fn sub(self, other: Self) -> Self] {
            ymm(match T::KIND {
                Kind::U8 => _mm256_sub_epi8(self.0, other.0),
                Kind::I16 => _mm256_sub_epi16(self.0, other.0),
                Kind::I32 => _mm256_sub_epi32(self.0, other.0),
                Kind::I64 => _mm256_sub_epi64(self.0, other.0),
                _ => float!(_mm256_sub_ps, _mm256_sub_pd; self.0, other.0),
            })
        }
        [fn div(self, other: Self) -> Self] { ymm(float!(_mm256_div_ps, _mm256_div_pd; self.0, other.0)) }
        [fn sqrt(self) -> Self] { ymm(float!(_mm256_sqrt_ps, _mm256_sqrt_pd; self.0)) }
        [fn mul(self, other: Self) -> Self] { ymm(float!(_mm256_mul_ps, _mm256_mul_pd; self.0, other.0)) }
        [fn add_product(self, a: Self, b: Self) -> Self] {
            ymm(float!(_mm256_fmadd_ps, _mm256_fmadd_pd; a.0, b.0, self.0))
        }
        // Given a NaN, the float instructions return their second operand. A mask of ones is a NaN for the first.
        [fn max(self, other: Self) -> Self] {
            ymm(match T::KIND {
                Kind::U8 => _mm256_max_epu8(self.0, other.0),
                Kind::I16 => _mm256_max_epi16(self.0, other.0),
                Kind::I32 => _mm256_max_epi32(self.0, other.0),
                Kind::I64 => self.select(_mm256_cmpgt_epi64(self.0, other.0), other).0,
                _ => _mm256_or_si256(other.is_nan(), float!(_mm256_max_ps, _mm256_max_pd; other.0, self.0)),
            })
        }
        [fn min(self, other: Self) -> Self] {
            ymm(match T::KIND {
                Kind::U8 => _mm256_min_epu8(self.0, other.0),
                Kind::I16 => _mm256_min_epi16(self.0, other.0),
                Kind::I32 => _mm256_min_epi32(self.0, other.0),
                Kind::I64 => other.select(_mm256_cmpgt_epi64(self.0, other.0), self).0,
                _ => _mm256_or_si256(other.is_nan(), self.min_ignoring_nan(other).0),
            })
        }
        [fn sorted_unsigned(self, other: Self) -> [Self; 2]] {
            [ymm(_mm256_min_epu16(self.0, other.0)), ymm(_mm256_max_epu16(self.0, other.0))]
        }
        [fn max_ignoring_nan(self, other: Self) -> Self] { ymm(float!(_mm256_max_ps, _mm256_max_pd; other.0, self.0)) }
        [fn min_ignoring_nan(self, other: Self) -> Self] { ymm(float!(_mm256_min_ps, _mm256_min_pd; other.0, self.0)) }
        [fn flip_negative(self) -> Self] {
            ymm(_mm256_xor_si256(self.0, _mm256_and_si256(_mm256_srai_epi16::<15>(self.0), _mm256_set1_epi16(i16::MAX))))
        }

        [fn same(self, other: Self) -> Self] {
            let a = self.0;
            let b = other.0;
            ymm(by_size!(_mm256_cmpeq_epi8(a, b), _mm256_cmpeq_epi16(a, b), self.equals(other), self.equals(other)))
        }
        [fn and(self, other: Self) -> Self] { ymm(_mm256_and_si256(self.0, other.0)) }
        [fn xor(self, other: Self) -> Self] { ymm(_mm256_xor_si256(self.0, other.0)) }

        [fn exceeds(self, other: Self) -> __m256i] {
            float!(_mm256_cmp_ps::<_CMP_GT_OQ>, _mm256_cmp_pd::<_CMP_GT_OQ>; self.0, other.0)
        }
        [fn equals(self, other: Self) -> __m256i] {
            if size_of::<T>() == 4 { _mm256_cmpeq_epi32(self.0, other.0) } else { _mm256_cmpeq_epi64(self.0, other.0) }
        }
        [fn within(self, end: Self) -> __m256i] {
            // Flipping the signs makes a signed comparison an unsigned one.
            let signs = _mm256_set1_epi32(i32::MIN);
            let own = _mm256_xor_si256(self.0, signs);
            let end = _mm256_xor_si256(end.0, signs);
            let words = _mm256_cmpgt_epi32(end, own);
            if size_of::<T>() == 4 { words } else { _mm256_shuffle_epi32::<0b10_10_00_00>(words) }
        }
        [fn any(mask: __m256i) -> bool] { _mm256_movemask_epi8(mask) != 0 }
        [fn high_bits(self) -> u64] { _mm256_movemask_epi8(self.0).cast_unsigned().into() }
        [fn is_nan(self) -> __m256i] {
            float!(_mm256_cmp_ps::<_CMP_UNORD_Q>, _mm256_cmp_pd::<_CMP_UNORD_Q>; self.0, self.0)
        }
        [fn either(a: __m256i, b: __m256i) -> __m256i] { _mm256_or_si256(a, b) }
        [fn select(self, mask: __m256i, other: Self) -> Self] {
            ymm(match T::KIND {
                Kind::I64 => _mm256_blendv_epi8(other.0, self.0, mask),
                _ => float!(_mm256_blendv_ps, _mm256_blendv_pd; other.0, self.0, mask),
            })
        }

        [fn shuffle_bytes(self, indices: Self) -> Self] { ymm(_mm256_shuffle_epi8(self.0, indices.0)) }
        [fn interleave(self, other: Self) -> Self] {
            ymm(match size_of::<T>() {
                1 => _mm256_blendv_epi8(other.0, self.0, _mm256_set1_epi16(0x00FF)),
                2 => _mm256_blend_epi16::<0b1010_1010>(self.0, other.0),
                4 => _mm256_blend_epi32::<0b1010_1010>(self.0, other.0),
                _ => _mm256_blend_epi32::<0b1100_1100>(self.0, other.0),
            })
        }
        [fn deinterleave(self) -> Self] {
            let halves = match size_of::<T>() {
                1 | 2 => _mm256_shuffle_epi8(self.0, _mm256_broadcastsi128_si256(deinterleave_block::<T>())),
                4 => _mm256_shuffle_epi32::<0b11_01_10_00>(self.0),
                _ => self.0,
            };
            ymm(_mm256_permute4x64_epi64::<0b11_01_10_00>(halves))
        }
        [fn zip(self, other: Self) -> [Self; 2]] {
            let a = self.0;
            let b = other.0;
            match size_of::<T>() {
                1 => [ymm(_mm256_unpacklo_epi8(a, b)), ymm(_mm256_unpackhi_epi8(a, b))],
                2 => [ymm(_mm256_unpacklo_epi16(a, b)), ymm(_mm256_unpackhi_epi16(a, b))],
                4 => [ymm(_mm256_unpacklo_epi32(a, b)), ymm(_mm256_unpackhi_epi32(a, b))],
                _ => [ymm(_mm256_unpacklo_epi64(a, b)), ymm(_mm256_unpackhi_epi64(a, b))],
            }
        }
    }
}

impl<T: Lane> Ymm<T> {
    methods! {
        unsafe [fn mask(lanes: u64) -> __m256i] {
            // Only the top bit of each lane counts.
            _mm256_sllv_epi32(_mm256_set1_epi32(lanes as i32), _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24))
        }
    }
}

/// For lanes of 4 bytes.
impl<T: Lane> Permute for Ymm<T> {
    methods! {
        unsafe [fn load_some(src: *const u8, lanes: u64) -> Self] { ymm(_mm256_maskload_epi32(src.cast(), Self::mask(lanes))) }
        unsafe [fn store_some(self, dst: *mut u8, lanes: u64)] {
            // On AMD's processors a masked store takes as long as twenty plain ones.
            if lanes as u8 == u8::MAX { self.store(dst) } else { _mm256_maskstore_epi32(dst.cast(), Self::mask(lanes), self.0) }
        }
        [fn permute_two(self, second: Self, indices: Self) -> Self] {
            let [first, second] = [_mm256_permutevar8x32_epi32(self.0, indices.0), _mm256_permutevar8x32_epi32(second.0, indices.0)];
            let in_second = _mm256_slli_epi32::<28>(indices.0);
            ymm(_mm256_blendv_ps(Bits::from_bits(first), Bits::from_bits(second), Bits::from_bits(in_second)).bits())
        }
        [fn only(self, lanes: u64, other: Self) -> Self] {
            ymm(_mm256_blendv_ps(Bits::from_bits(other.0), Bits::from_bits(self.0), Bits::from_bits(Self::mask(lanes))).bits())
        }
    }
}
