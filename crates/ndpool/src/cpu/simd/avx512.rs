//! 512-bit vectors.

use super::vector::{Kind, Lane, Permute, Shuffle, Vector, bits, by_size, float, methods, repeated};
use std::arch::x86_64::*;
use std::marker::PhantomData;

#[derive(Clone, Copy)]
pub(super) struct Zmm<T>(__m512i, PhantomData<T>);

bits!(__m512i: __m512, __m512d);

#[inline(always)]
fn zmm<T>(bits: __m512i) -> Zmm<T> {
    Zmm(bits, PhantomData)
}

macro_rules! compare {
    ($predicate:ident, $a:expr, $b:expr) => {
        match T::KIND {
            Kind::F32 => _mm512_cmp_ps_mask::<$predicate>(Bits::from_bits($a.0), Bits::from_bits($b.0)),
            _ => _mm512_cmp_pd_mask::<$predicate>(Bits::from_bits($a.0), Bits::from_bits($b.0)).into(),
        }
    };
}

impl<T: Lane> Vector for Zmm<T> {
    type Lane = T;
    type Mask = u16;
    const LANES: usize = 64 / size_of::<T>();

    methods! {
        unsafe [fn splat(lane: T) -> Self] {
            zmm(match size_of::<T>() {
                4 => _mm512_set1_epi32(repeated(lane) as i32),
                _ => _mm512_set1_epi64(repeated(lane)),
            })
        }
        unsafe [fn load(src: *const u8) -> Self] { zmm(src.cast::<__m512i>().read_unaligned()) }
        unsafe [fn store(self, dst: *mut u8)] { dst.cast::<__m512i>().write_unaligned(self.0) }
        unsafe [fn load_blocks(src: *const u8, stride: isize) -> Self] {
            let blocks = _mm512_castsi128_si512(_mm_loadu_si128(src.cast()));
            let blocks = _mm512_inserti32x4::<1>(blocks, _mm_loadu_si128(src.offset(stride).cast()));
            let blocks = _mm512_inserti32x4::<2>(blocks, _mm_loadu_si128(src.offset(2 * stride).cast()));
            zmm(_mm512_inserti32x4::<3>(blocks, _mm_loadu_si128(src.offset(3 * stride).cast())))
        }
        unsafe [fn store_blocks(self, dst: *mut u8, stride: isize)] {
            _mm_storeu_si128(dst.cast(), _mm512_castsi512_si128(self.0));
            _mm_storeu_si128(dst.offset(stride).cast(), _mm512_extracti32x4_epi32::<1>(self.0));
            _mm_storeu_si128(dst.offset(2 * stride).cast(), _mm512_extracti32x4_epi32::<2>(self.0));
            _mm_storeu_si128(dst.offset(3 * stride).cast(), _mm512_extracti32x4_epi32::<3>(self.0));
        }
        unsafe [fn load_bytes(src: *const u8) -> Self] {
            Self::widened(if size_of::<T>() == 4 { _mm_loadu_si128(src.cast()) } else { _mm_loadu_si64(src) })
        }
        unsafe [fn store_bytes(self, dst: *mut u8)] {
            if size_of::<T>() == 4 { _mm_storeu_si128(dst.cast(), self.narrowed()) } else { _mm_storeu_si64(dst, self.narrowed()) }
        }
        [fn bytes_to_floats(self) -> Self] { zmm(_mm512_cvtepi32_ps(self.0).bits()) }
        unsafe [fn convert_halves<const NARROW: bool>(src: *const u8, dst: *mut u8) -> bool] {
            if NARROW {
                dst.cast::<__m256i>().write_unaligned(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm512_loadu_ps(src.cast())));
            } else {
                _mm512_storeu_ps(dst.cast(), _mm512_cvtph_ps(src.cast::<__m256i>().read_unaligned()));
            }
            true
        }

        [fn add(self, other: Self) -> Self] {
            zmm(match T::KIND {
                Kind::U8 => _mm512_add_epi8(self.0, other.0),
                Kind::I16 => _mm512_add_epi16(self.0, other.0),
                Kind::I64 => _mm512_add_epi64(self.0, other.0),
                _ => float!(_mm512_add_ps, _mm512_add_pd; self.0, other.0),
            })
        }
        [fn add_bits(self, other: Self) -> Self] {
            zmm(if size_of::<T>() == 4 { _mm512_add_epi32(self.0, other.0) } else { _mm512_add_epi64(self.0, other.0) })
        }
        [fn sub(self, other: Self) -> Self] {
            zmm(match T::KIND {
                Kind::U8 => _mm512_sub_epi8(self.0, other.0),
                Kind::I16 => _mm512_sub_epi16(self.0, other.0),
                Kind::I32 => _mm512_sub_epi32(self.0, other.0),
                Kind::I64 => _mm512_sub_epi64(self.0, other.0),
                _ => float!(_mm512_sub_ps, _mm512_sub_pd; self.0, other.0),
            })
        }
        [fn div(self, other: Self) -> Self] { zmm(float!(_mm512_div_ps, _mm512_div_pd; self.0, other.0)) }
        [fn sqrt(self) -> Self] { zmm(float!(_mm512_sqrt_ps, _mm512_sqrt_pd; self.0)) }
        [fn mul(self, other: Self) -> Self] { zmm(float!(_mm512_mul_ps, _mm512_mul_pd; self.0, other.0)) }
        [fn add_product(self, a: Self, b: Self) -> Self] {
            zmm(float!(_mm512_fmadd_ps, _mm512_fmadd_pd; a.0, b.0, self.0))
        }
        // Given a NaN, the float instructions return their second operand, so only the first needs looking at.
        [fn max(self, other: Self) -> Self] {
            match T::KIND {
                Kind::U8 => zmm(_mm512_max_epu8(self.0, other.0)),
                Kind::I16 => zmm(_mm512_max_epi16(self.0, other.0)),
                Kind::I32 => zmm(_mm512_max_epi32(self.0, other.0)),
                Kind::I64 => zmm(_mm512_max_epi64(self.0, other.0)),
                _ => zmm(float!(_mm512_max_ps, _mm512_max_pd; other.0, self.0)).select(compare!(_CMP_ORD_Q, other, other), other),
            }
        }
        [fn min(self, other: Self) -> Self] {
            match T::KIND {
                Kind::U8 => zmm(_mm512_min_epu8(self.0, other.0)),
                Kind::I16 => zmm(_mm512_min_epi16(self.0, other.0)),
                Kind::I32 => zmm(_mm512_min_epi32(self.0, other.0)),
                Kind::I64 => zmm(_mm512_min_epi64(self.0, other.0)),
                _ => self.min_ignoring_nan(other).select(compare!(_CMP_ORD_Q, other, other), other),
            }
        }
        [fn sorted(self, other: Self) -> [Self; 2]] {
            // Intel has one port for comparing such vectors, and two for logic. The higher is `self ^ other ^ lower`.
            let lower = self.min(other);
            [lower, zmm(_mm512_ternarylogic_epi32::<0x96>(self.0, other.0, lower.0))]
        }
        [fn sorted_unsigned(self, other: Self) -> [Self; 2]] {
            [zmm(_mm512_min_epu16(self.0, other.0)), zmm(_mm512_max_epu16(self.0, other.0))]
        }
        [fn max_ignoring_nan(self, other: Self) -> Self] { zmm(float!(_mm512_max_ps, _mm512_max_pd; other.0, self.0)) }
        [fn min_ignoring_nan(self, other: Self) -> Self] { zmm(float!(_mm512_min_ps, _mm512_min_pd; other.0, self.0)) }
        [fn flip_negative(self) -> Self] {
            zmm(_mm512_xor_si512(self.0, _mm512_and_si512(_mm512_srai_epi16::<15>(self.0), _mm512_set1_epi16(i16::MAX))))
        }

        [fn same(self, other: Self) -> Self] {
            zmm(by_size!(
                _mm512_movm_epi8(_mm512_cmpeq_epi8_mask(self.0, other.0)),
                _mm512_movm_epi16(_mm512_cmpeq_epi16_mask(self.0, other.0)),
                _mm512_movm_epi32(_mm512_cmpeq_epi32_mask(self.0, other.0)),
                _mm512_movm_epi64(_mm512_cmpeq_epi64_mask(self.0, other.0)),
            ))
        }
        [fn and(self, other: Self) -> Self] { zmm(_mm512_and_si512(self.0, other.0)) }
        [fn xor(self, other: Self) -> Self] { zmm(_mm512_xor_si512(self.0, other.0)) }

        [fn exceeds(self, other: Self) -> u16] { compare!(_CMP_GT_OQ, self, other) }
        [fn equals(self, other: Self) -> u16] {
            match size_of::<T>() {
                4 => _mm512_cmpeq_epi32_mask(self.0, other.0),
                _ => _mm512_cmpeq_epi64_mask(self.0, other.0).into(),
            }
        }
        [fn within(self, end: Self) -> u16] {
            match size_of::<T>() {
                4 => _mm512_cmplt_epu32_mask(self.0, end.0),
                _ => _mm512_cmplt_epu64_mask(self.0, end.0).into(),
            }
        }
        [fn any(mask: u16) -> bool] { mask != 0 }
        [fn high_bits(self) -> u64] { _mm512_movepi8_mask(self.0) }
        [fn is_nan(self) -> u16] { compare!(_CMP_UNORD_Q, self, self) }
        [fn either(a: u16, b: u16) -> u16] { a | b }
        [fn select(self, mask: u16, other: Self) -> Self] {
            zmm(match T::KIND {
                Kind::F32 => _mm512_mask_blend_ps(mask, Bits::from_bits(other.0), Bits::from_bits(self.0)).bits(),
                _ => _mm512_mask_blend_pd(mask as u8, Bits::from_bits(other.0), Bits::from_bits(self.0)).bits(),
            })
        }

        [fn shuffle_bytes(self, indices: Self) -> Self] { zmm(_mm512_shuffle_epi8(self.0, indices.0)) }
        [fn interleave(self, other: Self) -> Self] {
            const ODD: u64 = 0xAAAA_AAAA_AAAA_AAAA;
            zmm(match size_of::<T>() {
                1 => _mm512_mask_blend_epi8(ODD, self.0, other.0),
                2 => _mm512_mask_blend_epi16(ODD as u32, self.0, other.0),
                4 => _mm512_mask_blend_epi32(ODD as u16, self.0, other.0),
                _ => _mm512_mask_blend_epi64(ODD as u8, self.0, other.0),
            })
        }
        [fn deinterleave(self) -> Self] {
            let halves = match size_of::<T>() {
                1 | 2 => _mm512_shuffle_epi8(self.0, _mm512_broadcast_i32x4(super::avx2::deinterleave_block::<T>())),
                4 => _mm512_shuffle_epi32::<0b11_01_10_00>(self.0),
                _ => self.0,
            };
            zmm(_mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), halves))
        }
        [fn zip(self, other: Self) -> [Self; 2]] {
            let a = self.0;
            let b = other.0;
            match size_of::<T>() {
                1 => [zmm(_mm512_unpacklo_epi8(a, b)), zmm(_mm512_unpackhi_epi8(a, b))],
                2 => [zmm(_mm512_unpacklo_epi16(a, b)), zmm(_mm512_unpackhi_epi16(a, b))],
                4 => [zmm(_mm512_unpacklo_epi32(a, b)), zmm(_mm512_unpackhi_epi32(a, b))],
                _ => [zmm(_mm512_unpacklo_epi64(a, b)), zmm(_mm512_unpackhi_epi64(a, b))],
            }
        }
    }
}

impl<T: Lane> Zmm<T> {
    methods! {
        unsafe [fn widened(bytes: __m128i) -> Self] {
            zmm(if size_of::<T>() == 4 { _mm512_cvtepu8_epi32(bytes) } else { _mm512_cvtepu8_epi64(bytes) })
        }
        [fn narrowed(self) -> __m128i] {
            if size_of::<T>() == 4 { _mm512_cvtepi32_epi8(self.0) } else { _mm512_cvtepi64_epi8(self.0) }
        }
    }
}

/// Permuting bytes needs VBMI too, which the entries for such lanes check.
impl<T: Lane> Permute for Zmm<T> {
    methods! {
        unsafe [fn load_some(src: *const u8, lanes: u64) -> Self] {
            zmm(by_size!(
                _mm512_maskz_loadu_epi8(lanes, src.cast()),
                _mm512_maskz_loadu_epi16(lanes as u32, src.cast()),
                _mm512_maskz_loadu_epi32(lanes as u16, src.cast()),
                _mm512_maskz_loadu_epi64(lanes as u8, src.cast()),
            ))
        }
        unsafe [fn store_some(self, dst: *mut u8, lanes: u64)] {
            by_size!(
                _mm512_mask_storeu_epi8(dst.cast(), lanes, self.0),
                _mm512_mask_storeu_epi16(dst.cast(), lanes as u32, self.0),
                _mm512_mask_storeu_epi32(dst.cast(), lanes as u16, self.0),
                _mm512_mask_storeu_epi64(dst.cast(), lanes as u8, self.0),
            )
        }
        [fn permute_two(self, second: Self, indices: Self) -> Self] {
            zmm(by_size!(
                _mm512_permutex2var_epi8(self.0, indices.0, second.0),
                _mm512_permutex2var_epi16(self.0, indices.0, second.0),
                _mm512_permutex2var_epi32(self.0, indices.0, second.0),
                _mm512_permutex2var_epi64(self.0, indices.0, second.0),
            ))
        }
        [fn only(self, lanes: u64, other: Self) -> Self] {
            zmm(by_size!(
                _mm512_mask_blend_epi8(lanes, other.0, self.0),
                _mm512_mask_blend_epi16(lanes as u32, other.0, self.0),
                _mm512_mask_blend_epi32(lanes as u16, other.0, self.0),
                _mm512_mask_blend_epi64(lanes as u8, other.0, self.0),
            ))
        }
    }
}

impl<T: Lane> Shuffle for Zmm<T> {
    methods! {
        unsafe [fn load_some_bytes(src: *const u8, lanes: u64) -> Self] {
            Self::widened(_mm_maskz_loadu_epi8(lanes as u16, src.cast()))
        }
        unsafe [fn store_some_bytes(self, dst: *mut u8, lanes: u64)] {
            _mm_mask_storeu_epi8(dst.cast(), lanes as u16, self.narrowed())
        }

        unsafe [fn counting_from(first: usize) -> Self] {
            // A loop becomes a constant in any build, and `array::from_fn` only with link-time optimisation.
            let mut lanes = [T::ZERO; 64];
            for (index, lane) in lanes[..Self::LANES].iter_mut().enumerate() {
                *lane = T::with_bits(index as i64);
            }
            let lanes = Self::load(lanes.as_ptr().cast());
            let first = Self::splat(T::with_bits(first as i64));
            lanes.add_bits(first)
        }
        [fn permute(self, indices: Self) -> Self] {
            zmm(by_size!(
                _mm512_permutexvar_epi8(indices.0, self.0),
                _mm512_permutexvar_epi16(indices.0, self.0),
                _mm512_permutexvar_epi32(indices.0, self.0),
                _mm512_permutexvar_epi64(indices.0, self.0),
            ))
        }
    }
}
