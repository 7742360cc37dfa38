//! The arrays of a shader, and the functions through which it reads and writes them.
//!
//! An array that is too large for one binding is split over several, its *banks*, and its functions choose among those.
//! So no kernel has to know, and a window or an index may reach anywhere.

use crate::error::{Result, unsupported};
use crate::memory::padded_bytes;
use ndpool::raw::{DType, Operand};
use std::ops::Range;

/// Shaders count in 32 bits, and keep one spare.
pub(crate) const MAX_CELLS: usize = i32::MAX as usize;

/// Refuses a number of `what` that a shader could not count to.
pub(crate) fn countable(what: &str, count: usize) -> Result<usize> {
    if count > MAX_CELLS {
        return Err(unsupported!("the range for {count} {what}: it counts to {MAX_CELLS}"));
    }
    Ok(count)
}

/// Which buffer an array is in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Slot {
    Operand(Operand),
    /// The seed of a run, or where its fractional windows start.
    Randomness,
    /// The shader's own numbers.
    Table,
    /// The device's word that says whether an index of an unpooling has lain outside its result.
    Strayed,
    Temporary(usize),
}

/// How cells are stored. Floats are `F` in a shader, and the others `U`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Cell {
    F32,
    F16,
    Word,
    /// An `i64`. One that does not fit a word reads as `NOTHING`, which is stored as -1.
    Index,
    /// A word that keeps the largest value stored.
    Largest,
    /// A `u8`, which is read as a float and never stored.
    Byte,
}

impl Cell {
    /// The cell for an element type, if `features` has it.
    pub fn of(dtype: DType, features: wgpu::Features) -> Result<Self> {
        match dtype {
            DType::F32 => Ok(Self::F32),
            DType::F16 if features.contains(wgpu::Features::SHADER_F16) => Ok(Self::F16),
            _ => Err(unsupported!("{dtype}")),
        }
    }

    pub fn size(self) -> usize {
        match self {
            Self::Byte => 1,
            Self::F16 => 2,
            Self::Index => 8,
            _ => 4,
        }
    }
}

/// What `load_NAME(at)` and `store_NAME(at, value)` reach.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Access {
    /// `WIDTH` cells from a multiple of that.
    Run,
    /// One cell for each component of `at`, which is a `U`.
    Scattered,
    /// One word, for reading only.
    Single,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mode {
    Read,
    Write,
    /// A store adds to what is there.
    Add,
}

#[derive(Clone, Debug)]
pub(crate) struct Array {
    pub name: String,
    pub slot: Slot,
    pub cell: Cell,
    pub len: usize,
    pub access: Access,
    pub mode: Mode,
}

impl Array {
    pub fn new(name: impl Into<String>, slot: Slot, cell: Cell, len: usize) -> Self {
        Self { name: name.into(), slot, cell, len, access: Access::Run, mode: Mode::Read }
    }

    pub fn written(self) -> Self {
        Self { mode: Mode::Write, ..self }
    }

    pub fn by(self, access: Access) -> Self {
        Self { access, ..self }
    }

    pub fn bytes(&self) -> u64 {
        padded_bytes(self.len, self.cell.size())
    }

    /// The bytes of each bank. A power of two keeps their offsets aligned, and makes finding one a shift.
    pub fn banks(&self, limits: &wgpu::Limits) -> Vec<Range<u64>> {
        let (bytes, most) = (self.bytes(), limits.max_storage_buffer_binding_size.max(16));
        let bank = if bytes <= most { bytes } else { 1 << most.ilog2() };
        (0..bytes.div_ceil(bank)).map(|index| index * bank..bytes.min((index + 1) * bank)).collect()
    }

    /// Declares `banks` at the bindings from `first`, and the functions, for a shader of this `WIDTH`.
    pub fn code(&self, width: usize, first: usize, banks: &[Range<u64>]) -> String {
        let Self { ref name, cell, access, mode, .. } = *self;
        let packed = if access == Access::Run && !matches!(cell, Cell::Index | Cell::Byte) { width } else { 1 };
        let vector = |scalar: &str| if packed > 1 { format!("vec{packed}<{scalar}>") } else { scalar.into() };
        let (stored, value) = match cell {
            Cell::F32 => (vector("f32"), vector("f32")),
            Cell::F16 => (vector("f16"), vector("f32")),
            Cell::Word | Cell::Byte => (vector("u32"), vector("u32")),
            Cell::Index => ("vec2<u32>".into(), "u32".into()),
            Cell::Largest => ("atomic<u32>".into(), "u32".into()),
        };
        let space = if mode == Mode::Read { "read" } else { "read_write" };
        let mut code: String = (0..banks.len())
            .map(|bank| (first + bank, format!("{name}_{bank}")))
            .map(|(at, bank)| format!("@group(0) @binding({at}) var<storage, {space}> {bank}: array<{stored}>;\n"))
            .collect();

        let per_bank = banks[0].end / if cell == Cell::Byte { 4 } else { (packed * cell.size()) as u64 };
        let in_bank = |statement: &dyn Fn(String) -> String| {
            let item = |bank: usize| statement(format!("{name}_{bank}[item - {}u]", bank as u64 * per_bank));
            let earlier = (1..banks.len())
                .map(|next| format!("if item < {}u {{ {} }} else ", next as u64 * per_bank, item(next - 1)));
            format!("{}{{ {} }}", earlier.collect::<String>(), item(banks.len() - 1))
        };
        let get = in_bank(&|item| match cell {
            Cell::Index => format!("return select(NOTHING, {item}.x, {item}.y == 0u);"),
            Cell::Largest => format!("return atomicLoad(&{item});"),
            _ => format!("return {value}({item});"),
        });
        code += &format!("fn get_{name}(item: u32) -> {value} {{ {get} }}\n");
        if mode != Mode::Read {
            let put = in_bank(&|item| match cell {
                Cell::Index => format!("{item} = vec2(value, select(0u, NOTHING, value == NOTHING));"),
                Cell::Largest => format!("atomicMax(&{item}, value);"),
                _ => format!("{item} = {stored}(value);"),
            });
            code += &format!("fn put_{name}(item: u32, value: {value}) {{ {put} }}\n");
        }
        if access == Access::Single {
            return code + &format!("fn load_{name}(at: u32) -> u32 {{ return get_{name}(at); }}\n");
        }
        if cell == Cell::Byte {
            let bytes = format!("(U(get_{name}(at / 4u)) >> (8u * (at % 4u + PARTS))) & U(255u)");
            return code + &format!("fn load_{name}(at: u32) -> F {{ return F({bytes}); }}\n");
        }
        code + &self.vector_code(width, packed)
    }

    fn vector_code(&self, width: usize, packed: usize) -> String {
        let Self { ref name, cell, access, mode, .. } = *self;
        let value = if matches!(cell, Cell::F32 | Cell::F16) { "F" } else { "U" };
        let at = if access == Access::Scattered { "U" } else { "u32" };
        // Each item that is touched, and the components that it holds.
        let items: Vec<(String, String)> = match access {
            _ if packed == width => vec![(format!("at / {width}u"), String::new())],
            Access::Scattered => (0..width).map(|part| (format!("at[{part}]"), format!("[{part}]"))).collect(),
            _ => (0..width).map(|part| (format!("at + {part}u"), format!("[{part}]"))).collect(),
        };
        let gets: Vec<String> = items.iter().map(|(item, _)| format!("get_{name}({item})")).collect();
        let load = format!("fn load_{name}(at: {at}) -> {value} {{ return {value}({}); }}\n", gets.join(", "));
        let sum = match mode {
            Mode::Read => return load,
            Mode::Write => "value".into(),
            Mode::Add => format!("value + load_{name}(at)"),
        };
        let round = if cell == Cell::F16 { "nearest_half" } else { "" };
        let puts: String = items.iter().map(|(item, part)| format!("put_{name}({item}, cells{part}); ")).collect();
        format!("{load}fn store_{name}(at: {at}, value: {value}) {{ let cells = {round}({sum}); {puts}}}\n")
    }
}
