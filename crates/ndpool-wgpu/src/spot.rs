//! A `Spot` in a shader has a coordinate for each dim of a pass. It names a cell, a window, or something in between.

use crate::shader::Shader;
use ndpool::raw::ir::{dense_strides, product};

/// The `u32` that counts from `offset` with these strides, at a spot. Its sums wrap, so a stride may be negative.
pub(crate) fn linear(spot: &str, offset: isize, strides: &[isize]) -> String {
    let terms = strides.iter().enumerate().filter(|&(_, &stride)| stride != 0);
    let terms: String = terms.map(|(dim, &stride)| format!(" + {spot}.d{dim} * {}u", stride as u32)).collect();
    format!("({}u{terms})", offset as u32)
}

/// [`linear`] as a `U`, for each of the neighbours along the last dim that a thread takes.
pub(crate) fn linear_parts(spot: &str, offset: isize, strides: &[isize]) -> String {
    format!("(U({}) + PARTS * {}u)", linear(spot, offset, strides), strides[strides.len() - 1] as u32)
}

/// The `u32` that counts row-major through `shape`, at a spot.
pub(crate) fn dense(spot: &str, shape: &[usize]) -> String {
    linear(spot, 0, &dense_strides(shape))
}

/// The digit of `number` that has this stride and length, in a row-major count below `total`.
pub(crate) fn digit(number: &str, stride: isize, len: usize, total: usize) -> String {
    match len {
        1 => "0u".into(),
        _ if stride as usize * len >= total => format!("({number} / {stride}u)"),
        _ => format!("({number} / {stride}u % {len}u)"),
    }
}

/// Declares `Spot`, and `spot_of(n)`: where the `n`th vector of `shape` starts, if vectors lie along the dim `inner`.
/// Returns how many there are.
pub(crate) fn enumerate(shader: &mut Shader<'_>, shape: &[usize], inner: usize) -> usize {
    let mut vectors = shape.to_vec();
    vectors[inner] /= shader.width;
    let (strides, total) = (dense_strides(&vectors), product(vectors.iter().copied()));
    let fields: Vec<String> = (0..shape.len()).map(|dim| format!("d{dim}: u32")).collect();
    let mut digits: Vec<String> =
        strides.iter().zip(vectors).map(|(&stride, len)| digit("n", stride, len, total)).collect();
    digits[inner] += " * WIDTH";
    shader.add(&format!("struct Spot {{ {} }}", fields.join(", ")));
    shader.add(&format!("fn spot_of(n: u32) -> Spot {{ return Spot({}); }}", digits.join(", ")));
    total
}
