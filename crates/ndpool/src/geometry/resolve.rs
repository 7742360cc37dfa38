//! Turns a [`Window`] and a shape into an [`Axis`] for each pooled axis. Every check of a window is here.

use super::area::AreaWeights;
use super::axis::{Axis, Rule};
use super::extension::Extension;
use super::footprint::Footprint;
use super::fractional::Fractional;
use super::sliding::Sliding;
use super::spatial_pyramid::SpatialPyramid;
use crate::array::{Layout, Result, Scalar, invalid, require};
use crate::op::{Bins, Padding, PaddingMode, Size, Window};

/// The largest kernel, stride, dilation or padding.
const MAX_ARGUMENT: usize = i32::MAX as usize;
/// The most bins of a pyramid's level along one axis.
const MAX_LEVEL: usize = 1 << 16;

/// The windows of an array. Its lists follow the order in which the axes were given.
#[derive(Clone, Debug)]
pub(crate) struct Geometry {
    /// The pooled axes, each with the windows that are pooled straight from the input.
    pub pooled: Vec<(usize, Axis)>,
    pub placement: Placement,
    pub output_shape: Vec<usize>,
    /// For each pooled axis whose padding has a mode, how that extends it. Its [`Axis`] is then that of the padded cells.
    pub extensions: Vec<Option<Extension>>,
    pub padding_value: Scalar,
    /// For each pooled axis, what its cells weigh. If one axis has weights, so do all whose windows are not single cells.
    pub weights: Vec<Option<AreaWeights>>,
    /// Unless the windows are boxes.
    pub footprint: Option<Footprint>,
}

impl Geometry {
    /// Boxes that are the output, without a padding mode.
    pub fn direct(pooled: Vec<(usize, Axis)>, output_shape: Vec<usize>) -> Self {
        let extensions = vec![None; pooled.len()];
        let padding_value = Scalar::Integer(0);
        let weights = vec![None; pooled.len()];
        Self { pooled, placement: Placement::Direct, output_shape, extensions, padding_value, weights, footprint: None }
    }

    pub fn is_extended(&self) -> bool {
        self.extensions.iter().any(Option::is_some)
    }

    pub fn has_area_weights(&self) -> bool {
        self.weights.iter().any(Option::is_some)
    }

    /// The same, with the windows over the source that `windows` gives in place of some extended axes.
    pub fn unextended(&self, windows: impl Fn(&Axis, &Extension) -> Option<Axis>) -> Self {
        let mut plain = self.clone();
        for ((_, axis), extension) in plain.pooled.iter_mut().zip(&mut plain.extensions) {
            if let Some(over_source) = extension.and_then(|extension| windows(axis, &extension)) {
                (*axis, *extension) = (over_source, None);
            }
        }
        plain
    }
}

/// How the windows that are pooled from the input become the output.
#[derive(Clone, Debug)]
pub(crate) enum Placement {
    /// They are the output.
    Direct,
    /// They have stride 1, and each plane keeps its own random choice of them.
    Fractional(Vec<Fractional>),
    /// They are the atoms from which the bins of each level are pooled.
    SpatialPyramid(Vec<SpatialPyramid>),
}

pub(crate) fn resolve(window: &Window, axes: Option<&[isize]>, shape: &[usize]) -> Result<Geometry> {
    let sites = sites(window, axes, shape)?;
    let mut pooled = Vec::new();
    let mut output_shape = shape.to_vec();
    let mut fractional = Vec::new();
    let mut pyramid = Vec::new();
    let mut extensions = vec![None; sites.len()];
    let footprint = footprint(window, sites.len())?;
    for site in &sites {
        let (axis, count) = match &window.size {
            Size::Kernel(sizes) => {
                let axis;
                (axis, extensions[site.position]) = site.sliding(window, sizes)?;
                (axis, None)
            }
            Size::Output(sizes) => {
                (site.adaptive(window.bins, site.entry("output_size", sizes)?.unwrap_or(site.len))?, None)
            }
            &Size::Offsets(count) => {
                require!(sites.len() == 1, "offsets are for one axis, but axes names {}", sites.len());
                (Axis::anywhere(site.len, count), None)
            }
            Size::FractionalOutput(kernel, _) | Size::FractionalRatio(kernel, _) => {
                let (axis, _) = site.sliding(&Window::sliding([]).stride([1]), kernel)?;
                let count = site.fractional_count(&window.size)?;
                fractional.push(Fractional { last: axis.count - 1, count });
                (axis, Some(count))
            }
            Size::Levels(levels) => {
                pyramid.push(site.pyramid(window.bins, levels)?);
                let bins =
                    levels.iter().map(|level| level.saturating_pow(sites.len() as u32)).fold(0, usize::saturating_add);
                let first = sites.iter().all(|other| site.axis <= other.axis);
                (pyramid[site.position].atoms.clone(), Some(if first { bins } else { 1 }))
            }
        };
        output_shape[site.axis] = count.unwrap_or(axis.count);
        pooled.push((site.axis, axis));
    }
    let placement = match window.size {
        Size::Kernel(_) | Size::Output(_) | Size::Offsets(_) => Placement::Direct,
        Size::FractionalOutput(..) | Size::FractionalRatio(..) => Placement::Fractional(fractional),
        Size::Levels(_) => Placement::SpatialPyramid(pyramid),
    };
    // Area bins that divide their axes evenly are boxes.
    let is_weighted = window.bins == Bins::Area && pooled.iter().any(|(_, axis)| axis.sliding().is_none());
    let weigh = |axis: &Axis| (is_weighted && !axis.is_identity()).then(|| AreaWeights::of_area_bins(axis));
    let weights = pooled.iter().map(|(_, axis)| weigh(axis)).collect();
    let padding_value = window.padding_value;
    let geometry = Geometry { pooled, placement, output_shape, extensions, padding_value, weights, footprint };
    if geometry.is_extended() {
        let mut padded = shape.to_vec();
        geometry.pooled.iter().for_each(|(number, axis)| padded[*number] = axis.len);
        Layout::row_major(&padded).check("padded input")?;
    }
    Ok(geometry)
}

/// The window's footprint, unless it has none or that is a box.
fn footprint(window: &Window, pooled_axes: usize) -> Result<Option<Footprint>> {
    let (Size::Kernel(shape), Some(bits)) = (&window.size, &window.footprint) else { return Ok(None) };
    require!(
        shape.len() == pooled_axes,
        "footprint has shape {shape:?}, but the number of pooled axes is {pooled_axes}"
    );
    let footprint = Footprint::of_bits(shape.clone(), bits.clone());
    require!(footprint.area() > 0, "footprint has no nonzero entry");
    Ok((footprint.area() < footprint.taps()).then_some(footprint))
}

/// The geometry of unpooling an array that these windows made. `output_size` is for the pooled axes, or for all.
pub(crate) fn resolve_unpooled(
    window: &Window,
    axes: Option<&[isize]>,
    output_size: Option<&[usize]>,
    shape: &[usize],
) -> Result<Geometry> {
    require!(window.footprint.is_none() && !has_mode(window, |_| true), "unpooling takes no footprint or padding_mode");
    let sites = sites(window, axes, shape)?;
    let whole_shape = output_size.filter(|sizes| sizes.len() == shape.len() && sizes.len() > sites.len());
    let mut output_shape = shape.to_vec();
    for site in &sites {
        let default = match &window.size {
            Size::Kernel(sizes) => Some(site.unpooled_len(window, sizes)?),
            _ => None,
        };
        output_shape[site.axis] = match (whole_shape, output_size, default) {
            (Some(sizes), ..) => sizes[site.axis],
            (_, Some(sizes), _) => site.entry("output_size", sizes)?,
            (.., Some(len)) => (len.try_into().ok().filter(|&len| len > 0)).ok_or_else(|| {
                invalid!("kernel_size, stride and padding give axis {} a length of {len}: give output_size", site.axis)
            })?,
            _ => return Err(invalid!("only sliding windows can be unpooled without an output_size")),
        };
    }
    if let Some(sizes) = whole_shape {
        require!(
            sizes == output_shape,
            "output_size {sizes:?} differs from shape {shape:?} on an axis that is not pooled"
        );
    }
    let pooled = sites.iter().map(|site| (site.axis, Axis::anywhere(site.len, output_shape[site.axis]))).collect();
    Ok(Geometry::direct(pooled, output_shape))
}

fn sites(window: &Window, axes: Option<&[isize]>, shape: &[usize]) -> Result<Vec<Site>> {
    check_options(window)?;
    let axes = pooled_axes(window, axes, shape)?;
    let site = |(position, &axis): (usize, &usize)| {
        require!(shape[axis] > 0, "axis {axis} is empty, so it cannot be pooled (the shape is {shape:?})");
        Ok(Site { axis, len: shape[axis], position, pooled_axes: axes.len() })
    };
    axes.iter().enumerate().map(site).collect()
}

fn has_mode(window: &Window, wanted: fn(&PaddingMode) -> bool) -> bool {
    window.padding_mode.iter().flatten().flatten().any(wanted)
}

fn check_options(window: &Window) -> Result<()> {
    let sliding = matches!(window.size, Size::Kernel(_));
    let padded = match &window.padding {
        Padding::Explicit(pairs) => pairs.iter().any(|&pair| pair != (0, 0)),
        rule => *rule != Padding::Valid,
    };
    for (option, given) in [
        ("stride", window.stride.is_some()),
        ("dilation", window.dilation.iter().flatten().any(|&dilation| dilation != 1)),
        ("padding", padded),
        ("padding_mode", has_mode(window, |_| true)),
        ("ceil_mode", window.ceil_mode),
    ] {
        require!(
            sliding || !given,
            "{option} is for sliding windows, which have a kernel_size and no output_size or offsets"
        );
    }
    require!(
        window.padding_value.real() == 0.0 || has_mode(window, |&mode| mode == PaddingMode::Constant),
        "padding_value is {}, but no axis has the padding_mode \"constant\"",
        window.padding_value
    );
    let adaptive = matches!(window.size, Size::Output(_) | Size::Levels(_));
    require!(adaptive || window.bins == Bins::Cover, "bins is for adaptive windows, which have no kernel_size");
    Ok(())
}

pub(crate) fn pooled_axes(window: &Window, axes: Option<&[isize]>, shape: &[usize]) -> Result<Vec<usize>> {
    let rank = shape.len();
    let Some(axes) = axes else {
        let (name, entries) = match &window.size {
            Size::Kernel(sizes) | Size::FractionalOutput(sizes, _) | Size::FractionalRatio(sizes, _) => {
                (if window.footprint.is_some() { "footprint" } else { "kernel_size" }, sizes.len())
            }
            Size::Levels(_) => return Err(invalid!("axes must say which axes a spatial pyramid pools")),
            Size::Output(sizes) => ("output_size", sizes.len()),
            Size::Offsets(_) => ("offsets", 1),
        };
        require!(
            entries == rank,
            "axes must say which axes to pool, since {name} covers {entries} of the {rank} in shape {shape:?}"
        );
        return Ok((0..rank).collect());
    };
    require!(!axes.is_empty(), "axes is empty: name at least one axis to pool");
    let mut pooled = Vec::with_capacity(axes.len());
    for &given in axes {
        let axis = if given < 0 { rank.wrapping_add_signed(given) } else { given as usize };
        require!(axis < rank, "axes names axis {given}, but shape {shape:?} has only {rank}");
        require!(!pooled.contains(&axis), "axes {axes:?} names axis {axis} twice");
        pooled.push(axis);
    }
    Ok(pooled)
}

/// One pooled axis, and its position among them.
struct Site {
    axis: usize,
    len: usize,
    position: usize,
    pooled_axes: usize,
}

impl Site {
    /// This axis's entry of an argument that has one for each pooled axis, or one for all.
    fn entry<T: Copy>(&self, name: &str, entries: &[T]) -> Result<T> {
        match entries.len() {
            1 => Ok(entries[0]),
            len if len == self.pooled_axes => Ok(entries[self.position]),
            len => Err(invalid!("{name} has {len} entries, but the number of pooled axes is {}", self.pooled_axes)),
        }
    }

    fn bounded(&self, name: &str, value: usize, least: usize) -> Result<usize> {
        let axis = self.axis;
        let range = least..=MAX_ARGUMENT;
        require!(range.contains(&value), "{name} is {value} on axis {axis}, but must be {least} to {MAX_ARGUMENT}");
        Ok(value)
    }

    fn positive(&self, name: &str, entries: &[usize]) -> Result<usize> {
        self.bounded(name, self.entry(name, entries)?, 1)
    }

    fn adaptive(&self, bins: Bins, count: usize) -> Result<Axis> {
        let Self { axis, len, .. } = *self;
        require!(
            bins != Bins::Block || count <= len,
            "output_size {count} is more than the {len} cells of axis {axis}, which block bins cannot divide"
        );
        // Area bins have the cells of covering ones, and differ only by their weights.
        let bins = if bins == Bins::Area { Bins::Cover } else { bins };
        // Bins that divide the axis evenly are sliding windows, which have faster kernels.
        let even = len.is_multiple_of(count);
        Ok(if even { Axis::blocks(count, len / count) } else { Axis { len, count, rule: Rule::Adaptive(bins) } })
    }

    fn pyramid(&self, bins: Bins, levels: &[usize]) -> Result<SpatialPyramid> {
        let fit = !levels.is_empty() && levels.iter().all(|level| (1..=MAX_LEVEL).contains(level));
        require!(fit, "levels is {levels:?}, but must hold at least one level, each of 1 to {MAX_LEVEL} bins");
        Ok(SpatialPyramid::new(
            self.len,
            levels.iter().map(|&level| self.adaptive(bins, level)).collect::<Result<_>>()?,
        ))
    }

    fn fractional_count(&self, size: &Size) -> Result<usize> {
        let Self { axis, len, .. } = *self;
        let count = match size {
            Size::FractionalRatio(_, ratios) => {
                let ratio = self.entry("output_ratio", ratios)?;
                require!(
                    ratio > 0.0 && ratio <= 1.0,
                    "output_ratio is {ratio} on axis {axis}, but must be above 0 and at most 1"
                );
                ((len as f64 * ratio) as usize).max(1)
            }
            Size::FractionalOutput(_, sizes) => self.entry("output_size", sizes)?,
            _ => unreachable!("the windows are fractional"),
        };
        require!(count <= len, "output_size {count} is more than the {len} cells of axis {axis}");
        Ok(count)
    }

    /// The kernel, the stride, the dilation, and the cells that a window spans.
    fn steps(&self, window: &Window, sizes: &[usize]) -> Result<(usize, usize, usize, i64)> {
        let kernel = self.positive("kernel_size", sizes)?;
        let stride = window.stride.as_ref().map_or(Ok(kernel), |stride| self.positive("stride", stride))?;
        let dilation = window.dilation.as_ref().map_or(Ok(1), |dilation| self.positive("dilation", dilation))?;
        Ok((kernel, stride, dilation, dilation as i64 * (kernel as i64 - 1) + 1))
    }

    /// The padding before and after. `same` is the total that "same" needs.
    fn padding(&self, window: &Window, same: i64) -> Result<(i64, i64)> {
        Ok(match &window.padding {
            Padding::Valid => (0, 0),
            Padding::Same => (same / 2, same - same / 2),
            Padding::SameLower => (same - same / 2, same / 2),
            Padding::Explicit(pairs) => {
                let (before, after) = self.entry("padding", pairs)?;
                (self.bounded("padding", before, 0)? as i64, self.bounded("padding", after, 0)? as i64)
            }
        })
    }

    fn unpooled_len(&self, window: &Window, sizes: &[usize]) -> Result<i128> {
        let (_, stride, _, extent) = self.steps(window, sizes)?;
        let (before, after) = self.padding(window, extent - stride as i64)?;
        Ok((self.len as i128 - 1) * stride as i128 + i128::from(extent - before - after))
    }

    fn sliding(&self, window: &Window, sizes: &[usize]) -> Result<(Axis, Option<Extension>)> {
        let Self { axis, len, .. } = *self;
        let (kernel, stride, dilation, extent) = self.steps(window, sizes)?;
        let n = len as i64;
        let s = stride as i64;
        let (before, after) = self.padding(window, ((n - 1) / s * s + extent - n).max(0))?;

        let padded = n + before + after;
        let mut count = (padded - extent + if window.ceil_mode { s - 1 } else { 0 }).div_euclid(s) + 1;
        if window.ceil_mode && (count - 1) * s - before >= n {
            count -= 1;
        }
        require!(
            count > 0,
            "kernel_size {kernel} with dilation {dilation} spans {extent} cells, \
             but axis {axis} has only {padded} (length {len}, padding {before} + {after})"
        );

        let count = count.try_into().map_err(|_| invalid!("axis {axis} would have {count} windows: too many"))?;
        let dilation = if kernel == 1 { 1 } else { dilation };
        let mode = window.padding_mode.as_ref().map_or(Ok(None), |modes| self.entry("padding_mode", modes))?;
        if let Some(mode) = mode.filter(|_| padded > n) {
            let rule = Rule::Sliding(Sliding { kernel, stride, dilation, before: 0, after: 0 });
            let padded =
                padded.try_into().map_err(|_| invalid!("axis {axis} would be padded to {padded} cells: too many"))?;
            let (axis, extension) =
                Extension { mode, len, start: -before }.tightened(Axis { len: padded, count, rule });
            return Ok((axis, Some(extension)));
        }
        let windows = Axis { len, count, rule: Rule::Sliding(Sliding { kernel, stride, dilation, before, after }) };
        // A window between the first and the last is empty only if its dilation steps over the axis. Where a window
        // lands repeats with a period, and only `len` landings hit the axis, so `len + 1` windows tell.
        let suspects = if dilation > len { count.min(len + 1).min(windows.period()) } else { 1 };
        if let Some(empty) = (0..suspects).chain([count - 1]).find(|&window| windows.span(window).cells == 0) {
            return Err(invalid!(
                "window {empty} of axis {axis} holds nothing but padding (length {len}, padding {before} + {after}, \
                 kernel_size {kernel}, stride {stride}, dilation {dilation})"
            ));
        }
        Ok((windows, None))
    }
}
