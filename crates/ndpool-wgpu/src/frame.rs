//! A plan's axes as shaders see them: in memory order, and merged where they act as one.
//!
//! A `Spot` in a shader has a coordinate for each of these dims. It names a cell, a window, or something in between.

use crate::array::countable;
use crate::error::Result;
use crate::shader::Shader;
use ndpool::Layout;
use ndpool::raw::{Description, Operator, Placing, PooledAxis};

#[derive(Clone, Debug)]
pub(crate) enum Role {
    Kept,
    /// One window has all its cells.
    Whole,
    /// With its place among the pooled axes.
    Pooled(PooledAxis, usize),
}

#[derive(Clone, Debug)]
pub(crate) struct Dim {
    pub role: Role,
    /// Its cells, and its windows.
    pub len: usize,
    pub count: usize,
    /// What a step along it adds to a position in the input.
    pub stride: isize,
    /// What a step adds to an index.
    pub place: usize,
    /// What a step adds to the operator's own numbering: of draws, fractional planes, channels or unpooled cells.
    pub serial: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct Frame {
    /// Outermost first. There is at least one.
    pub dims: Vec<Dim>,
    pub offset: usize,
}

/// What a step along each axis adds, when counting row-major through these lengths.
pub(crate) fn dense_steps(lens: &[usize]) -> Vec<usize> {
    (0..lens.len()).map(|axis| product(lens[axis + 1..].iter().copied())).collect()
}

pub(crate) fn product(numbers: impl IntoIterator<Item = usize>) -> usize {
    numbers.into_iter().fold(1, usize::saturating_mul)
}

/// The cells from the start of a buffer to just past the last of this layout.
pub(crate) fn extent(layout: &Layout) -> usize {
    let forward = |(&len, &stride): (&usize, &isize)| (len - 1) * stride.max(0) as usize;
    if layout.is_empty() {
        return 0;
    }
    layout
        .shape()
        .iter()
        .zip(layout.strides())
        .map(forward)
        .fold(layout.offset(), usize::saturating_add)
        .saturating_add(1)
}

/// Declares `fn name(spot: Spot) -> u32`. Its sums wrap, so a step may be negative.
pub(crate) fn linear(name: &str, offset: usize, steps: impl IntoIterator<Item = isize>) -> String {
    let terms = steps.into_iter().enumerate().filter(|&(_, step)| step != 0);
    let terms: String = terms.map(|(dim, step)| format!(" + spot.d{dim} * {}u", step as u32)).collect();
    format!("fn {name}(spot: Spot) -> u32 {{ return {offset}u{terms}; }}")
}

/// Declares `fn name(spot: Spot) -> u32`, which counts row-major through `shape`.
pub(crate) fn dense(name: &str, shape: &[usize]) -> String {
    linear(name, 0, dense_steps(shape).into_iter().map(|step| step as isize))
}

/// The digit of `number` whose step is `step`, in a row-major count below `total`.
pub(crate) fn digit(number: &str, step: usize, len: usize, total: usize) -> String {
    match len {
        1 => "0u".into(),
        _ if step * len >= total => format!("({number} / {step}u)"),
        _ => format!("({number} / {step}u % {len}u)"),
    }
}

/// Declares `Spot`, and `spot_of(n)`: where the `n`th vector of `shape` starts, if vectors lie along the dim `inner`.
/// Returns how many there are.
pub(crate) fn enumerate(shader: &mut Shader<'_>, shape: &[usize], inner: usize) -> usize {
    let mut vectors = shape.to_vec();
    vectors[inner] /= shader.width;
    let (steps, total) = (dense_steps(&vectors), product(vectors.iter().copied()));
    let fields: Vec<String> = (0..shape.len()).map(|dim| format!("d{dim}: u32")).collect();
    let mut digits: Vec<String> = steps.iter().zip(vectors).map(|(&step, len)| digit("n", step, len, total)).collect();
    digits[inner] += " * WIDTH";
    shader.add(&format!("struct Spot {{ {} }}", fields.join(", ")));
    shader.add(&format!("fn spot_of(n: u32) -> Spot {{ return Spot({}); }}", digits.join(", ")));
    total
}

impl Frame {
    /// The frame of a plan whose result is not empty.
    pub fn new(description: &Description, input: &Layout, output: &Layout) -> Result<Self> {
        for cells in [input.len(), extent(input), output.len()] {
            countable("cells in an array", cells)?;
        }
        let Description { operator, pooled, memory_order, channel_axis } = description;
        let place_of = |axis: usize| pooled.iter().position(|windows| windows.axis == axis);
        // Counts through the axes that are pooled, or through the others.
        let through = |shape: &[usize], over_pooled: bool| {
            let counts = |axis: usize| place_of(axis).is_some() == over_pooled;
            let lens: Vec<usize> = (0..shape.len()).map(|axis| if counts(axis) { shape[axis] } else { 1 }).collect();
            moving(&lens)
        };
        let fractional = pooled.iter().any(|windows| matches!(windows.placing, Placing::Fractional { .. }));
        let (rank, places) = (memory_order.len(), through(input.shape(), true));
        let serials = match operator {
            Operator::Draw => moving(output.shape()),
            Operator::Weighted => (0..rank).map(|axis| usize::from(Some(axis) == *channel_axis)).collect(),
            Operator::Unpool => through(output.shape(), true),
            _ if fractional => through(input.shape(), false),
            _ => vec![0; rank],
        };

        let apart = matches!(operator, Operator::Weighted | Operator::Unpool);
        let dims = memory_order.iter().map(|&axis| Dim {
            role: match place_of(axis) {
                None => Role::Kept,
                Some(place) if !apart && pooled[place].is_whole() => Role::Whole,
                Some(place) => Role::Pooled(pooled[place].clone(), place),
            },
            len: input.shape()[axis],
            count: output.shape()[axis],
            stride: input.strides()[axis],
            place: places[axis],
            serial: serials[axis],
        });
        let mut merged: Vec<Dim> = Vec::new();
        for dim in dims.filter(|dim| dim.len > 1 || matches!(dim.role, Role::Pooled(..))) {
            match merged.last_mut() {
                Some(outer) if outer.continues(&dim) => {
                    *outer = Dim { len: outer.len * dim.len, count: outer.count * dim.count, ..dim };
                }
                _ => merged.push(dim),
            }
        }
        let dims = if merged.is_empty() { Self::line(1).dims } else { merged };
        Ok(Self { dims, offset: input.offset() })
    }

    /// One window over a dense array.
    pub fn line(len: usize) -> Self {
        Self { dims: vec![Dim { role: Role::Whole, len, count: 1, stride: 1, place: 1, serial: 0 }], offset: 0 }
    }

    pub fn lens(&self) -> Vec<usize> {
        self.dims.iter().map(|dim| dim.len).collect()
    }

    pub fn counts(&self) -> Vec<usize> {
        self.dims.iter().map(|dim| dim.count).collect()
    }

    /// The pooled dims that are not whole, in the order of their places, each with its index among the dims.
    pub fn pooled(&self) -> Vec<(usize, &PooledAxis)> {
        let mut pooled: Vec<_> = (self.dims.iter().enumerate())
            .filter_map(|(index, dim)| match &dim.role {
                Role::Pooled(windows, place) => Some((place, index, windows)),
                _ => None,
            })
            .collect();
        pooled.sort_by_key(|&(place, ..)| place);
        pooled.into_iter().map(|(_, index, windows)| (index, windows)).collect()
    }

    /// 4 if neighbours along the last dim are pooled alike and can be loaded as aligned vectors, and else 1.
    pub fn width(&self) -> usize {
        let (inner, outer) = self.dims.split_last().expect("there is a dim");
        let placed = self.pooled().iter().any(|(_, windows)| matches!(windows.placing, Placing::Fractional { .. }));
        let mut sizes = outer.iter().map(|dim| dim.stride.unsigned_abs()).chain([inner.len, self.offset]);
        let fits = matches!(inner.role, Role::Kept) && inner.stride == 1 && sizes.all(|size| size.is_multiple_of(4));
        if fits && !placed { 4 } else { 1 }
    }

    /// Declares where a spot is: `input_at`; `cell_at` and `window_at`, in dense arrays; `index_of` and `serial_of`.
    pub fn declare(&self, shader: &mut Shader<'_>) {
        let steps = |step: fn(&Dim) -> isize| self.dims.iter().map(step);
        shader.add(&linear("input_at", self.offset, steps(|dim| dim.stride)));
        shader.add(&dense("cell_at", &self.lens()));
        shader.add(&dense("window_at", &self.counts()));
        shader.add(&linear("index_of", 0, steps(|dim| dim.place as isize)));
        shader.add(&linear("serial_of", 0, steps(|dim| dim.serial as isize)));
        let serial = self.dims[self.dims.len() - 1].serial;
        shader.add(&format!("fn serials_of(spot: Spot) -> U {{ return U(serial_of(spot)) + PARTS * {serial}u; }}"));
    }
}

/// [`dense_steps`], with 0 where there is no step to take.
fn moving(lens: &[usize]) -> Vec<usize> {
    dense_steps(lens).into_iter().zip(lens).map(|(step, &len)| if len > 1 { step } else { 0 }).collect()
}

impl Dim {
    /// Whether a step along this dim is just a step past the end of `inner`.
    fn continues(&self, inner: &Self) -> bool {
        matches!((&self.role, &inner.role), (Role::Kept, Role::Kept) | (Role::Whole, Role::Whole))
            && self.stride == inner.stride * inner.len as isize
            && self.place == inner.place * inner.len
            && self.serial == inner.serial * inner.count
    }
}
