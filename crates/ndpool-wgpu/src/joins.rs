//! What joins pooling operators in a graph: arithmetic cell by cell, and copies of rows. Each call submits its work.

use crate::array::{Array, Cell, Slot};
use crate::error::{Result, unsupported};
use crate::gpu::Gpu;
use crate::shader::{Shader, single};
use crate::spares::reuse;
use ndpool::raw::{DType, Operand};
use std::ops::Range;
use wgpu::Buffer;

/// A function of the cells at one position, computed in `f32`.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Cellwise<'a> {
    Fill(f64),
    /// From this type.
    Convert(&'a Buffer, DType),
    Scale(&'a Buffer, f64),
    Add(&'a Buffer, &'a Buffer),
    Subtract(&'a Buffer, &'a Buffer),
    Multiply(&'a Buffer, &'a Buffer),
}

/// Some columns of a dense matrix.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Rows<'a> {
    pub buffer: &'a Buffer,
    pub row_len: usize,
    pub columns: Range<usize>,
}

/// A shader that takes vectors, if they divide all of `sizes`.
fn widest<'a>(gpu: &'a Gpu, sizes: &[usize]) -> Shader<'a> {
    Shader::new(&gpu.shared.limits, if sizes.iter().all(|size| size.is_multiple_of(4)) { 4 } else { 1 })
}

/// A new buffer with `len` values of the function.
pub fn cellwise(gpu: &Gpu, function: Cellwise<'_>, dtype: DType, len: usize) -> Result<Buffer> {
    let features = gpu.device().features();
    let (value, operands, number) = match function {
        Cellwise::Fill(value) => ("F(number)", vec![], Some(value as f32)),
        Cellwise::Convert(cells, _) => ("load_a(at)", vec![cells], None),
        Cellwise::Scale(_, factor) if factor != 0.0 && factor.abs() < f32::MIN_POSITIVE.into() => {
            return Err(unsupported!("the range for {factor:e}: it computes in float32"));
        }
        Cellwise::Scale(cells, factor) => ("load_a(at) * number", vec![cells], Some(single(factor)?)),
        Cellwise::Add(a, b) => ("load_a(at) + load_b(at)", vec![a, b], None),
        Cellwise::Subtract(a, b) => ("load_a(at) - load_b(at)", vec![a, b], None),
        Cellwise::Multiply(a, b) => ("load_a(at) * load_b(at)", vec![a, b], None),
    };
    let from = Cell::of(if let Cellwise::Convert(_, from) = function { from } else { dtype }, features)?;
    let output = Array::new("output", Slot::Operand(Operand::Output), Cell::of(dtype, features)?, len).written();
    let result = reuse(gpu, output.bytes() as usize)?;
    if len == 0 {
        return Ok(result);
    }

    let (mut shader, mut slots) = (widest(gpu, &[len]), vec![(Slot::Operand(Operand::Output), &result)]);
    for ((name, slot), buffer) in
        [("a", Slot::Operand(Operand::Input)), ("b", Slot::Operand(Operand::Weights))].into_iter().zip(operands)
    {
        shader.bind([Array::new(name, slot, from, len)]);
        slots.push((slot, buffer));
    }
    shader.bind([output]);
    let number = number.map_or(String::new(), |number| format!("let number = {}; ", shader.number(number)));
    let vectors = len / shader.width;
    let program = gpu
        .compile(vec![shader.for_each(vectors, &format!("{number}let at = n * WIDTH; store_output(at, {value});"))?])?;
    gpu.submit(|encoder| gpu.record(encoder, &[(program, slots)]))?;
    Ok(result)
}

/// A new matrix with the parts side by side. Each has this many rows.
pub fn join(gpu: &Gpu, parts: &[Rows<'_>], dtype: DType, rows: usize) -> Result<Buffer> {
    let (cell, row_len) =
        (Cell::of(dtype, gpu.device().features())?, parts.iter().map(|part| part.columns.len()).sum());
    let output = Array::new("output", Slot::Operand(Operand::Output), cell, rows * row_len).written();
    let result = reuse(gpu, output.bytes() as usize)?;
    let (mut runs, mut start) = (Vec::new(), 0);
    for Rows { buffer, row_len: from_len, columns } in parts.iter().filter(|part| rows * part.columns.len() > 0) {
        let (first, len) = (columns.start, columns.len());
        let mut shader = widest(gpu, &[*from_len, first, len, row_len, start]);
        shader.bind([Array::new("input", Slot::Operand(Operand::Input), cell, rows * from_len), output.clone()]);
        let copy = format!(
            "let row = n * WIDTH / {len}u; let column = n * WIDTH % {len}u; \
             store_output(row * {row_len}u + {start}u + column, load_input(row * {from_len}u + {first}u + column));"
        );
        let vectors = rows * len / shader.width;
        let program = gpu.compile(vec![shader.for_each(vectors, &copy)?])?;
        runs.push((program, vec![(Slot::Operand(Operand::Input), *buffer), (Slot::Operand(Operand::Output), &result)]));
        start += len;
    }
    gpu.submit(|encoder| gpu.record(encoder, &runs))?;
    Ok(result)
}
