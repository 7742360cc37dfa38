//! Which taps each output has, a dim at a time.

use crate::array::{Access, Array, Cell, MAX_CELLS, Slot, countable};
use crate::error::{Result, unsupported};
use crate::shader::Shader;
use crate::spot::{digit, enumerate, linear};
use ndpool::raw::ir::{Axis, Extension, FractionalDim, Pass, Rule, Sliding, dense_strides, product};
use std::sync::Arc;

/// The taps of an output along one dim.
#[derive(Clone, Debug)]
pub(crate) enum Taps {
    /// Only its own coordinate.
    Same,
    /// The whole source.
    All,
    Sliding(Sliding),
    /// The sliding windows that hold a cell. They have no dilation.
    Holding(Sliding),
    /// A table has each output's first tap, and how many it has.
    Listed(Axis),
    /// Any taps: those of each output.
    Scattered(Arc<[Vec<usize>]>),
    /// `kernel` cells from a start. Of the `len` starts, the output's is at `first` plus its spot times `strides`.
    Placed {
        kernel: usize,
        first: usize,
        strides: Vec<isize>,
        len: usize,
    },
}

/// One dim of some windows, which turns a source of length `from` into outputs of length `to`.
#[derive(Clone, Debug)]
pub(crate) struct Dim {
    pub from: usize,
    pub to: usize,
    pub rule: Taps,
}

#[derive(Clone, Debug)]
pub(crate) struct Windows {
    pub dims: Vec<Dim>,
}

/// The windows of an axis, if they slide and their positions fit a word.
pub(crate) fn slide(axis: &Axis) -> Result<Sliding> {
    let sliding = *axis.sliding().ok_or_else(|| unsupported!("weights for windows that do not slide"))?;
    let ends = [
        product([axis.count - 1, sliding.stride]),
        product([sliding.kernel - 1, sliding.dilation]),
        sliding.before as usize,
        axis.len,
    ];
    countable("positions along a padded axis", ends.into_iter().fold(0, usize::saturating_add)).map(|_| sliding)
}

impl Dim {
    pub fn same(len: usize) -> Self {
        Self { from: len, to: len, rule: Taps::Same }
    }

    fn of(axis: &Axis) -> Self {
        let rule = match (&axis.rule, slide(axis.forward())) {
            _ if axis.is_identity() => Taps::Same,
            _ if axis.rule == Rule::Anywhere || axis.forward().is_whole() => Taps::All,
            (Rule::Backward(_), Ok(sliding)) if sliding.dilation == 1 => Taps::Holding(sliding),
            // A kernel that is mostly padding is listed, which skips those taps.
            (Rule::Sliding(_), Ok(sliding)) if sliding.kernel / 2 <= axis.len => Taps::Sliding(sliding),
            _ => Taps::Listed(axis.clone()),
        };
        Self { from: axis.len, to: axis.count, rule }
    }

    /// The most taps that an output has.
    pub fn taps(&self) -> usize {
        match &self.rule {
            Taps::Same => 1,
            Taps::All => self.from,
            Taps::Sliding(Sliding { kernel, .. }) | Taps::Placed { kernel, .. } => *kernel,
            Taps::Holding(sliding) => sliding.kernel.div_ceil(sliding.stride).min(self.from),
            Taps::Listed(axis) => (0..axis.count).map(|window| axis.span(window).cells).fold(1, usize::max),
            Taps::Scattered(taps) => taps.iter().map(Vec::len).fold(1, usize::max),
        }
    }

    /// Where tap `j` of the output at `own` is, and the condition that it is real, which may read that as `at`.
    fn locate(&self, shader: &mut Shader<'_>, own: &str, j: &str, at: &str) -> (String, Option<String>) {
        let Self { from, to, .. } = *self;
        match self.rule {
            Taps::Same => (own.into(), None),
            Taps::All => (j.into(), None),
            // A position before the start wraps round, and so fails the same test as one past the end.
            Taps::Sliding(Sliding { kernel, stride, dilation, before, .. }) => {
                let inside = before == 0 && (to - 1) * stride + (kernel - 1) * dilation < from;
                let position = format!("{own} * {stride}u + {j} * {dilation}u - {before}u");
                (position, (!inside).then(|| format!("{at} < {from}u")))
            }
            Taps::Holding(Sliding { kernel, stride, before, .. }) => (
                format!("min(({own} + {before}u) / {stride}u, {}u) - {j}", from - 1),
                Some(format!("({at} < {from}u) & ({own} + {before}u - {at} * {stride}u < {kernel}u)")),
            ),
            Taps::Listed(ref axis) => {
                let start =
                    shader.tabulate((0..to).map(|window| axis.span(window)).flat_map(|span| [span.first, span.cells]));
                let step = axis.dilation().min(MAX_CELLS);
                let first = format!("load_table({start}u + 2u * {own})");
                (format!("{first} + {j} * {step}u"), Some(format!("{j} < load_table({}u + 2u * {own})", start + 1)))
            }
            Taps::Scattered(ref taps) => {
                // A second table says where each output's taps start in the first, and where the last one's end.
                let mut starts = vec![shader.tabulate(taps.iter().flatten().copied())];
                taps.iter().for_each(|own| starts.push(starts[starts.len() - 1] + own.len()));
                let starts = shader.tabulate(starts);
                let place = format!("load_table({starts}u + {own}) + {j}");
                (
                    format!("load_table(min({place}, {starts}u))"),
                    Some(format!("{place} < load_table({starts}u + {own} + 1u)")),
                )
            }
            Taps::Placed { first, ref strides, .. } => {
                (format!("load_starts({} + {own}) + {j}", linear("here", first as isize, strides)), None)
            }
        }
    }
}

impl Windows {
    pub fn of_axes(axes: &[Axis]) -> Self {
        Self { dims: axes.iter().map(Dim::of).collect() }
    }

    /// Those of a pass. Fractional windows are read from their cells, not chosen among all those of stride 1.
    pub fn of(pass: &Pass) -> Self {
        let mut windows = Self::of_axes(&pass.axes);
        let Some(roles) = &pass.fractional else { return windows };
        let per_plane = FractionalDim::starts_per_plane(roles);
        let stride = |role: &FractionalDim| {
            if let FractionalDim::Planes(planes) = role { (planes * per_plane) as isize } else { 0 }
        };
        let strides: Vec<isize> = roles.iter().map(stride).collect();
        let len = per_plane
            + pass.axes.iter().zip(&strides).map(|(axis, &stride)| (axis.len - 1) * stride as usize).sum::<usize>();
        for ((along, axis), role) in windows.dims.iter_mut().zip(&pass.axes).zip(roles) {
            if let FractionalDim::Windows(starts) = role {
                let rule = Taps::Placed { kernel: axis.extent(), first: starts.start, strides: strides.clone(), len };
                *along = Dim { from: axis.len, to: starts.len(), rule };
            }
        }
        windows
    }

    /// Each cell of a source, with the padded cells that are copies of it as its taps.
    pub fn of_copies(axes: &[Axis], extensions: &[Option<Extension>]) -> Self {
        let along = |(axis, extension): (&Axis, &Option<Extension>)| {
            let Some(extension) = extension else { return Dim::same(axis.len) };
            let mut copies = vec![Vec::new(); axis.count];
            (0..axis.len).for_each(|at| extension.source(at).into_iter().for_each(|source| copies[source].push(at)));
            Dim { from: axis.len, to: axis.count, rule: Taps::Scattered(copies.into()) }
        };
        Self { dims: axes.iter().zip(extensions).map(along).collect() }
    }

    /// Sliding windows with every tap of their kernel, also those that only ever lie on padding.
    pub fn with_every_tap(axes: &[Axis]) -> Result<Self> {
        let along = |axis: &Axis| {
            Ok(if axis.is_identity() {
                Dim::same(axis.len)
            } else {
                Dim { from: axis.len, to: axis.count, rule: Taps::Sliding(slide(axis)?) }
            })
        };
        Ok(Self { dims: axes.iter().map(along).collect::<Result<_>>()? })
    }

    /// Each dim has a length, and either stays as it is or becomes so many outputs, each with all its taps.
    pub fn across(dims: impl IntoIterator<Item = (usize, Option<usize>)>) -> Self {
        let along =
            |(from, to): (usize, Option<usize>)| to.map_or(Dim::same(from), |to| Dim { from, to, rule: Taps::All });
        Self { dims: dims.into_iter().map(along).collect() }
    }

    pub fn keeps_last_dim(&self) -> bool {
        self.dims.last().is_some_and(|along| matches!(along.rule, Taps::Same))
    }

    pub fn source_shape(&self) -> Vec<usize> {
        self.dims.iter().map(|along| along.from).collect()
    }

    pub fn output_shape(&self) -> Vec<usize> {
        self.dims.iter().map(|along| along.to).collect()
    }

    pub fn outputs(&self) -> usize {
        product(self.output_shape())
    }

    pub fn taps(&self) -> usize {
        product(self.dims.iter().map(Dim::taps))
    }

    /// Declares `Spot`, `spot_of`, `outputs` and `TAPS`; and `tap_of(here, t)`, which counts through the dims in `order`.
    /// Vectors lie along the dim `inner`.
    pub fn declare(&self, shader: &mut Shader<'_>, order: &[usize], inner: usize) -> Result<()> {
        let (outputs, taps) =
            (enumerate(shader, &self.output_shape(), inner), countable("taps in a window", self.taps())?);
        let outputs = shader.word(outputs);
        shader.add(&format!("fn outputs() -> u32 {{ return {outputs}; }}"));
        shader.constants([("TAPS", taps)]);
        let lens: Vec<usize> = order.iter().map(|&dim| self.dims[dim].taps()).collect();
        let mut digits = vec![String::new(); order.len()];
        for ((&dim, &len), step) in order.iter().zip(&lens).zip(dense_strides(&lens)) {
            digits[dim] = digit("t", step, len, taps);
        }
        shader.add("struct Tap { spot: Spot, real: bool }");
        shader.add(&format!(
            "fn tap_of(here: Spot, t: u32) -> Tap {{ return locate(here, Spot({})); }}",
            digits.join(", ")
        ));
        self.declare_locate(shader, "locate");
        Ok(())
    }

    /// Declares `fn name(here: Spot, tap: Spot) -> Tap`. A tap that is not real has a spot all the same, so that its
    /// load needs no branch, and need not wait for those before it.
    pub fn declare_locate(&self, shader: &mut Shader<'_>, name: &str) {
        let (mut body, mut spot, mut real) = (String::new(), Vec::new(), "true".to_string());
        for (dim, along) in self.dims.iter().enumerate() {
            let at = format!("at{dim}");
            let (position, condition) = along.locate(shader, &format!("here.d{dim}"), &format!("tap.d{dim}"), &at);
            body += &format!("  let {at} = {position};\n");
            spot.push(condition.as_ref().map_or(at.clone(), |condition| format!("select(0u, {at}, ({condition}))")));
            real.extend(condition.map(|condition| format!(" & ({condition})")));
        }
        let starts =
            self.dims.iter().find_map(|along| if let Taps::Placed { len, .. } = along.rule { Some(len) } else { None });
        shader.bind(starts.map(|len| Array::new("starts", Slot::Randomness, Cell::Word, len).by(Access::Single)));
        let spot = spot.join(", ");
        shader
            .add(&format!("fn {name}(here: Spot, tap: Spot) -> Tap {{\n{body}  return Tap(Spot({spot}), {real});\n}}"));
    }
}
