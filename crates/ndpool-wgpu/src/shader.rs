//! Puts one shader together from WGSL files, constants and generated functions.

use crate::array::{Access, Array, Cell, Slot, countable};
use crate::error::{Result, unsupported};
use std::ops::Range;

/// The most bytes of workgroup memory that a thread uses.
const SHARED_BYTES: u32 = 64;

/// A shader that is being written. Its code must define `work(group: u32, thread: u32)`.
pub(crate) struct Shader<'a> {
    limits: &'a wgpu::Limits,
    /// How many neighbouring cells a thread takes at once: 1 or 4.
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

/// A finite float as WGSL spells it.
pub(crate) fn literal(value: f64) -> Result<String> {
    Ok(format!("{:e}f", single(value)?))
}

impl<'a> Shader<'a> {
    pub fn new(limits: &'a wgpu::Limits, width: usize) -> Self {
        let types = if width == 1 { include_str!("wgsl/scalar.wgsl") } else { include_str!("wgsl/vector.wgsl") };
        let code = [types, include_str!("wgsl/floats.wgsl"), include_str!("wgsl/unbounded.wgsl")].concat();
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

    /// An `f32` that is read from the table. Unlike a constant, it is no part of the source, and so of the cache's key.
    pub fn number(&mut self, number: f32) -> String {
        format!("bitcast<f32>(load_table({}u))", self.tabulate([number.to_bits() as usize]))
    }

    /// Finishes a shader that runs `statements` for each `n` below `count`.
    pub fn for_each(mut self, count: usize, statements: &str) -> Result<Dispatch> {
        self.add("fn work(group: u32, thread: u32) {\n  let n = group * GROUP + thread;");
        self.add(&format!("  if n < {count}u {{ {statements} }}\n}}"));
        let groups = count.div_ceil(group_size(self.limits));
        self.finish(groups)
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
        self.constants([("GROUP", group_size(self.limits)), ("GRID_X", grid[0]), ("GRID_Y", grid[1])]);
        self.add(include_str!("wgsl/main.wgsl"));
        let enable = if self.arrays.iter().any(|array| array.cell == Cell::F16) { "enable f16;\n" } else { "" };
        let source = [enable, &self.code].concat();
        Ok(Dispatch { source, bindings, table: self.table, grid: grid.map(|side| side as u32) })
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
