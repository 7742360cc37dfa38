//! Puts one shader together from WGSL files, constants and generated functions.

use crate::array::{Access, Array, Cell, Slot, countable};
use crate::error::{Result, unsupported};
use std::ops::Range;

/// The most bytes of workgroup memory that a thread uses.
const SHARED_BYTES: u32 = 64;

/// A shader that is being written. Its code must define `work(group: u32, thread: u32)`.
pub(crate) struct Shader<'a> {
    limits: &'a wgpu::Limits,
    /// How many neighbouring cells a thread takes at once: 1, 2 or 4.
    pub width: usize,
    code: String,
    arrays: Vec<Array>,
    table: Vec<u32>,
}

/// One dispatch, before it is compiled.
pub(crate) struct Dispatch {
    pub source: String,
    pub bindings: Vec<(Array, Range<u64>)>,
    pub table: Vec<u32>,
    pub grid: [u32; 3],
    /// Those that have work to do.
    pub threads: usize,
}

/// The threads of a workgroup: a power of two.
pub(crate) fn group_size(limits: &wgpu::Limits) -> usize {
    let most = limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x);
    1 << most.min(limits.max_compute_workgroup_storage_size / SHARED_BYTES).clamp(1, 256).ilog2()
}

/// An argument as an `f32`, unless that makes it infinite.
pub(crate) fn single(value: f64) -> Result<f32> {
    if value.is_finite() && (value as f32).is_infinite() {
        return Err(unsupported!("the range for {value:e}: it computes in float32"));
    }
    Ok(value as f32)
}

/// Declares `F`, `U`, `I` and `B`, with a float, a word, an integer or a bool for each of `WIDTH` cells, and `PARTS`, which
/// counts through those. All arithmetic is written for these types, and so serves any width.
fn types(width: usize) -> String {
    let alias = |(name, scalar)| match width {
        1 => format!("alias {name} = {scalar};\n"),
        _ => format!("alias {name} = vec{width}<{scalar}>;\n"),
    };
    let aliases = [("F", "f32"), ("U", "u32"), ("I", "i32"), ("B", "bool")].map(alias).concat();
    let parts: Vec<String> = (0..width).map(|part| format!("{part}u")).collect();
    format!("{aliases}const WIDTH = {width}u;\nconst PARTS = U({});\n", parts.join(", "))
}

/// A finite float as WGSL spells it.
pub(crate) fn literal(value: f64) -> Result<String> {
    Ok(format!("{:e}f", single(value)?))
}

impl<'a> Shader<'a> {
    pub fn new(limits: &'a wgpu::Limits, width: usize) -> Self {
        let code = [&types(width), include_str!("wgsl/floats.wgsl"), include_str!("wgsl/unbounded.wgsl")].concat();
        Self { limits, width, code, arrays: Vec::new(), table: Vec::new() }
    }

    pub fn add(&mut self, code: &str) {
        self.code.push_str(code);
        self.code.push('\n');
    }

    pub fn constants<const N: usize>(&mut self, constants: [(&str, usize); N]) {
        for (name, value) in constants {
            self.add(&format!("const {name} = {value}u;"));
        }
    }

    pub fn bind(&mut self, arrays: impl IntoIterator<Item = Array>) {
        for array in arrays {
            if self.arrays.iter().all(|bound| bound.name != array.name) {
                self.arrays.push(array);
            }
        }
    }

    /// Adds numbers for `load_table` to read, and returns where they start.
    pub fn tabulate(&mut self, numbers: impl IntoIterator<Item = usize>) -> usize {
        let start = self.table.len();
        self.table.extend(numbers.into_iter().map(|number| number as u32));
        start
    }

    /// Adds a number for each of `len` positions, and returns what writes the lookup of one. The positions from `first` to
    /// `last` share one entry, so a long axis needs no long table.
    pub fn tabulate_axis<F: Fn(usize) -> usize>(
        &mut self,
        len: usize,
        [first, last]: [usize; 2],
        number: F,
    ) -> impl Fn(&str) -> String + use<F> {
        let shared = self.tabulate((0..=first).chain(last + 1..len).map(number)) + first;
        move |at| format!("load_table({shared}u + {at} - clamp({at}, {first}u, {last}u))")
    }

    /// A `u32` that is read from the table. Unlike a constant, it is no part of the source, and so of the cache's key.
    /// Whatever depends on the size of a batch is such a word.
    pub fn word(&mut self, word: usize) -> String {
        format!("load_table({}u)", self.tabulate([word]))
    }

    /// An `f32` that is read from the table.
    pub fn number(&mut self, number: f32) -> String {
        format!("bitcast<f32>({})", self.word(number.to_bits() as usize))
    }

    /// Where plane `number` starts, in an array of planes of so many cells.
    pub fn plane(&mut self, number: usize, cells: usize) -> String {
        if number == 0 { "0u".into() } else { self.word(number.saturating_mul(cells)) }
    }

    /// Finishes a shader that runs `statements` for each `n` below `count`.
    pub fn for_each(mut self, count: usize, statements: &str) -> Result<Dispatch> {
        self.add("fn work(group: u32, thread: u32) {\n  let n = group * GROUP + thread;");
        let end = self.word(count);
        self.add(&format!("  if n < {end} {{ {statements} }}\n}}"));
        let groups = count.div_ceil(group_size(self.limits));
        Ok(Dispatch { threads: count, ..self.finish(groups)? })
    }

    /// Finishes a shader that needs `groups` workgroups. A few more may run.
    pub fn finish(mut self, groups: usize) -> Result<Dispatch> {
        if !self.table.is_empty() {
            self.arrays.push(Array::new("table", Slot::Table, Cell::Word, self.table.len()).by(Access::Single));
        }
        let mut bindings = Vec::new();
        for array in &self.arrays {
            countable("cells in an array", array.len)?;
            let banks = array.banks(self.limits);
            let (needed, most) = (bindings.len() + banks.len(), self.limits.max_storage_buffers_per_shader_stage);
            if needed > most as usize {
                let size = self.limits.max_storage_buffer_binding_size;
                return Err(unsupported!("the bindings for arrays this large: it has {most}, of {size} bytes"));
            }
            self.code += &array.code(self.width, bindings.len(), &banks);
            bindings.extend(banks.into_iter().map(|bank| (array.clone(), bank)));
        }
        let grid = grid(groups, self.limits.max_compute_workgroups_per_dimension as usize)?;
        self.constants([("GROUP", group_size(self.limits))]);
        self.add(&format!("const IS_BOX = {};", grid[0] < groups));
        self.add(include_str!("wgsl/main.wgsl"));
        let enable = if self.arrays.iter().any(|array| array.cell == Cell::F16) { "enable f16;\n" } else { "" };
        let source = [enable, &self.code].concat();
        let threads = groups * group_size(self.limits);
        Ok(Dispatch { source, bindings, table: self.table, grid: grid.map(|side| side as u32), threads })
    }
}

/// Folds a row of workgroups into a box whose sides are at most `most`, with few to spare.
fn grid(groups: usize, most: usize) -> Result<[usize; 3]> {
    let z = groups.div_ceil(most.saturating_mul(most).max(1));
    if z > most {
        return Err(unsupported!("a dispatch of {groups} workgroups: it has {most} along each side"));
    }
    let y = groups.div_ceil(z * most);
    Ok([groups.div_ceil(y * z), y, z])
}
