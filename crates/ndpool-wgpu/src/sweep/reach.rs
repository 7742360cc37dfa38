//! Which taps each output has, a dim at a time.

use crate::array::{Access, Array, Cell, MAX_CELLS, Slot, countable};
use crate::error::{Result, unsupported};
use crate::frame::{Dim, Frame, Role, dense_steps, digit, enumerate, product};
use crate::shader::Shader;
use ndpool::raw::{Placing, Spans};
use std::rc::Rc;

/// The taps of an output along one dim.
#[derive(Clone, Debug)]
pub(crate) enum Reach {
    /// Only its own coordinate.
    Same,
    /// The whole source.
    All,
    Sliding(Sliding),
    /// The sliding windows that hold a cell. They have no dilation.
    Holding(Sliding),
    Listed(Rc<Spans>),
    /// `kernel` cells from a start. Each plane has `per_plane` starts, and this dim's begin at `first`.
    Placed {
        kernel: usize,
        first: usize,
        per_plane: usize,
        planes: usize,
    },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sliding {
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
}

/// One dim of a sweep, which turns a source of length `from` into outputs of length `to`.
#[derive(Clone, Debug)]
pub(crate) struct Leg {
    pub from: usize,
    pub to: usize,
    pub reach: Reach,
}

#[derive(Clone, Debug)]
pub(crate) struct Sweep {
    pub legs: Vec<Leg>,
}

impl Dim {
    /// The windows, if they slide. It is an error if their positions do not fit a word.
    pub fn sliding(&self) -> Result<Sliding> {
        let Role::Pooled(windows, _) = &self.role else { return Err(unsupported!("weights on this axis")) };
        let Placing::Sliding { kernel, stride, dilation, before } = windows.placing else {
            return Err(unsupported!("weights for windows that do not slide"));
        };
        let ends = [product([self.count - 1, stride]), product([kernel - 1, dilation]), before, self.len];
        countable("positions along a padded axis", ends.into_iter().fold(0, usize::saturating_add))?;
        Ok(Sliding { kernel, stride, dilation, before })
    }
}

impl Leg {
    pub fn same(len: usize) -> Self {
        Self { from: len, to: len, reach: Reach::Same }
    }

    /// The most taps that an output has.
    pub fn taps(&self) -> usize {
        match &self.reach {
            Reach::Same => 1,
            Reach::All => self.from,
            Reach::Sliding(Sliding { kernel, .. }) | Reach::Placed { kernel, .. } => *kernel,
            Reach::Holding(sliding) => sliding.kernel.div_ceil(sliding.stride).min(self.from),
            Reach::Listed(spans) => spans.list.iter().map(|&[_, cells]| cells).fold(1, usize::max),
        }
    }

    /// Where tap `j` of the output at `own` is, and the condition that it is real, which may read that as `at`.
    fn locate(&self, shader: &mut Shader<'_>, own: &str, j: &str, at: &str) -> (String, Option<String>) {
        let Self { from, to, .. } = *self;
        match self.reach {
            Reach::Same => (own.into(), None),
            Reach::All => (j.into(), None),
            // A position before the start wraps round, and so fails the same test as one past the end.
            Reach::Sliding(Sliding { kernel, stride, dilation, before }) => {
                let inside = before == 0 && (to - 1) * stride + (kernel - 1) * dilation < from;
                let position = format!("{own} * {stride}u + {j} * {dilation}u - {before}u");
                (position, (!inside).then(|| format!("{at} < {from}u")))
            }
            Reach::Holding(Sliding { kernel, stride, before, .. }) => (
                format!("min(({own} + {before}u) / {stride}u, {}u) - {j}", from - 1),
                Some(format!("({at} < {from}u) & ({own} + {before}u - {at} * {stride}u < {kernel}u)")),
            ),
            Reach::Listed(ref spans) => {
                let start = shader.tabulate(spans.list.iter().flatten().copied());
                let step = spans.step.min(MAX_CELLS);
                let first = format!("load_table({start}u + 2u * {own})");
                (format!("{first} + {j} * {step}u"), Some(format!("{j} < load_table({}u + 2u * {own})", start + 1)))
            }
            Reach::Placed { first, per_plane, .. } => {
                (format!("load_starts(serial_of(here) * {per_plane}u + {first}u + {own}) + {j}"), None)
            }
        }
    }
}

impl Sweep {
    /// From cells to windows. Unless it must have `every_tap`, it skips those of a kernel that is mostly padding.
    pub fn forward(frame: &Frame, every_tap: bool) -> Result<Self> {
        let pooled = frame.pooled();
        let starts_before = |place: usize| pooled[..place].iter().map(|&(dim, _)| frame.dims[dim].count).sum();
        let planes = product(frame.dims.iter().filter(|dim| matches!(dim.role, Role::Kept)).map(|dim| dim.len));
        let leg = |dim: &Dim| {
            let reach = match &dim.role {
                Role::Kept => Reach::Same,
                Role::Whole => Reach::All,
                Role::Pooled(..) if every_tap => Reach::Sliding(dim.sliding()?),
                Role::Pooled(windows, place) => match (windows.placing, dim.sliding()) {
                    (Placing::Fractional { kernel }, _) => {
                        let (first, per_plane) = (starts_before(*place), starts_before(pooled.len()));
                        Reach::Placed { kernel, first, per_plane, planes }
                    }
                    (_, Ok(sliding)) if sliding.kernel / 2 <= dim.len => Reach::Sliding(sliding),
                    _ => Reach::Listed(windows.spans()?.into()),
                },
            };
            Ok(Leg { from: dim.len, to: dim.count, reach })
        };
        Ok(Self { legs: frame.dims.iter().map(leg).collect::<Result<_>>()? })
    }

    /// From windows to cells.
    pub fn backward(frame: &Frame) -> Result<Self> {
        let leg = |dim: &Dim| {
            let reach = match (&dim.role, dim.sliding()) {
                (Role::Kept, _) => Reach::Same,
                (Role::Whole, _) => Reach::All,
                (_, Ok(sliding)) if sliding.dilation == 1 => Reach::Holding(sliding),
                (Role::Pooled(windows, _), _) => Reach::Listed(windows.transposed_spans()?.into()),
            };
            Ok(Leg { from: dim.count, to: dim.len, reach })
        };
        Ok(Self { legs: frame.dims.iter().map(leg).collect::<Result<_>>()? })
    }

    /// Each dim has a length, and either stays as it is or becomes so many outputs, each with all its taps.
    pub fn across(legs: impl IntoIterator<Item = (usize, Option<usize>)>) -> Self {
        let leg =
            |(from, to): (usize, Option<usize>)| to.map_or(Leg::same(from), |to| Leg { from, to, reach: Reach::All });
        Self { legs: legs.into_iter().map(leg).collect() }
    }

    pub fn source_shape(&self) -> Vec<usize> {
        self.legs.iter().map(|leg| leg.from).collect()
    }

    pub fn output_shape(&self) -> Vec<usize> {
        self.legs.iter().map(|leg| leg.to).collect()
    }

    pub fn outputs(&self) -> usize {
        product(self.output_shape())
    }

    pub fn taps(&self) -> usize {
        product(self.legs.iter().map(Leg::taps))
    }

    /// Declares `Spot`, `spot_of`, `OUTPUTS` and `TAPS`; and `tap_of(here, t)`, which counts through the dims in `order`.
    /// Vectors lie along the dim `inner`.
    pub fn declare(&self, shader: &mut Shader<'_>, order: &[usize], inner: usize) -> Result<()> {
        let (outputs, taps) =
            (enumerate(shader, &self.output_shape(), inner), countable("taps in a window", self.taps())?);
        shader.constants([("OUTPUTS", outputs), ("TAPS", taps)]);
        let lens: Vec<usize> = order.iter().map(|&dim| self.legs[dim].taps()).collect();
        let mut digits = vec![String::new(); order.len()];
        for ((&dim, &len), step) in order.iter().zip(&lens).zip(dense_steps(&lens)) {
            digits[dim] = digit("t", step, len, taps);
        }
        shader.add("struct Tap { spot: Spot, real: bool }");
        shader.add(&format!(
            "fn tap_of(here: Spot, t: u32) -> Tap {{ return locate(here, Spot({})); }}",
            digits.join(", ")
        ));
        self.declare_locate(shader, "locate");
        let starts = self.legs.iter().find_map(|leg| match leg.reach {
            Reach::Placed { per_plane, planes, .. } => Some(product([per_plane, planes])),
            _ => None,
        });
        shader.bind(starts.map(|len| Array::new("starts", Slot::Randomness, Cell::Word, len).by(Access::Single)));
        Ok(())
    }

    /// Declares `fn name(here: Spot, tap: Spot) -> Tap`. A tap that is not real has a spot all the same, so that its
    /// load needs no branch, and need not wait for those before it.
    pub fn declare_locate(&self, shader: &mut Shader<'_>, name: &str) {
        let (mut body, mut spot, mut real) = (String::new(), Vec::new(), "true".to_string());
        for (dim, leg) in self.legs.iter().enumerate() {
            let at = format!("at{dim}");
            let (position, condition) = leg.locate(shader, &format!("here.d{dim}"), &format!("tap.d{dim}"), &at);
            body += &format!("  let {at} = {position};\n");
            spot.push(condition.as_ref().map_or(at.clone(), |condition| format!("select(0u, {at}, ({condition}))")));
            real.extend(condition.map(|condition| format!(" & ({condition})")));
        }
        let spot = spot.join(", ");
        shader
            .add(&format!("fn {name}(here: Spot, tap: Spot) -> Tap {{\n{body}  return Tap(Spot({spot}), {real});\n}}"));
    }
}
