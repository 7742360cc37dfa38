//! Turns a [`Window`] and a shape into an [`Axis`] for each pooled axis. Every check of a window is here.

use super::{Axis, Rule, Sliding};
use crate::error::{Result, invalid, require};
use crate::window::{Bins, Padding, Size, Window};

/// The largest kernel, stride, dilation or padding.
const MAX_ARGUMENT: usize = i32::MAX as usize;

/// Returns the pooled axes, in the order that they were given, each with its windows.
pub(crate) fn resolve(window: &Window, axes: Option<&[isize]>, shape: &[usize]) -> Result<Vec<(usize, Axis)>> {
    check_options(window)?;
    let axes = pooled_axes(window, axes, shape)?;
    let resolve_one = |(place, &axis): (usize, &usize)| {
        let site = Site { axis, len: shape[axis], place, places: axes.len() };
        require!(site.len > 0, "axis {axis} is empty, so it cannot be pooled (the shape is {shape:?})");
        let windows = match &window.size {
            Size::Kernel(sizes) => site.sliding(window, sizes)?,
            Size::Output(sizes) => site.adaptive(window.bins, sizes)?,
        };
        Ok((axis, windows))
    };
    axes.iter().enumerate().map(resolve_one).collect()
}

fn check_options(window: &Window) -> Result<()> {
    let sliding = matches!(window.size, Size::Kernel(_));
    let padded = match &window.padding {
        Padding::Explicit(pairs) => pairs.iter().any(|&pair| pair != (0, 0)),
        rule => *rule != Padding::Valid,
    };
    for (option, given) in [
        ("stride", !window.stride.is_empty()),
        ("dilation", window.dilation.iter().any(|&dilation| dilation != 1)),
        ("padding", padded),
        ("ceil_mode", window.ceil_mode),
    ] {
        require!(sliding || !given, "{option} is for sliding windows, which have a kernel_size and no output_size");
    }
    let adaptive = matches!(window.size, Size::Output(_));
    require!(adaptive || window.bins == Bins::Cover, "bins is for adaptive windows, which have no kernel_size");
    Ok(())
}

fn pooled_axes(window: &Window, axes: Option<&[isize]>, shape: &[usize]) -> Result<Vec<usize>> {
    let rank = shape.len();
    let Some(axes) = axes else {
        let (name, entries) = match &window.size {
            Size::Kernel(sizes) => ("kernel_size", sizes.len()),
            Size::Output(sizes) => ("output_size", sizes.len()),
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

/// One pooled axis, and its place among them.
struct Site {
    axis: usize,
    len: usize,
    place: usize,
    places: usize,
}

impl Site {
    /// This axis's entry of an argument that has one for each pooled axis, or one for all.
    fn entry<T: Copy>(&self, name: &str, entries: &[T]) -> Result<T> {
        match entries.len() {
            1 => Ok(entries[0]),
            len if len == self.places => Ok(entries[self.place]),
            len => Err(invalid!("{name} has {len} entries, but the number of pooled axes is {}", self.places)),
        }
    }

    fn bounded(&self, name: &str, value: usize, least: usize) -> Result<usize> {
        let (axis, range) = (self.axis, least..=MAX_ARGUMENT);
        require!(range.contains(&value), "{name} is {value} on axis {axis}, but must be {least} to {MAX_ARGUMENT}");
        Ok(value)
    }

    fn positive(&self, name: &str, entries: &[usize]) -> Result<usize> {
        self.bounded(name, self.entry(name, entries)?, 1)
    }

    fn adaptive(&self, bins: Bins, sizes: &[Option<usize>]) -> Result<Axis> {
        let Self { axis, len, .. } = *self;
        let count = self.entry("output_size", sizes)?.unwrap_or(len);
        require!(
            bins != Bins::Block || count <= len,
            "output_size {count} is more than the {len} cells of axis {axis}, which block bins cannot divide"
        );
        // Bins that divide the axis evenly are sliding windows, which have faster kernels.
        let even = len.is_multiple_of(count);
        Ok(if even { Axis::blocks(count, len / count) } else { Axis { len, count, rule: Rule::Adaptive(bins) } })
    }

    fn sliding(&self, window: &Window, sizes: &[usize]) -> Result<Axis> {
        let Self { axis, len, .. } = *self;
        let kernel = self.positive("kernel_size", sizes)?;
        let stride = if window.stride.is_empty() { kernel } else { self.positive("stride", &window.stride)? };
        let dilation = if window.dilation.is_empty() { 1 } else { self.positive("dilation", &window.dilation)? };
        let (n, s, extent) = (len as i64, stride as i64, dilation as i64 * (kernel as i64 - 1) + 1);

        let same = ((n - 1) / s * s + extent - n).max(0);
        let (before, after) = match &window.padding {
            Padding::Valid => (0, 0),
            Padding::Same => (same / 2, same - same / 2),
            Padding::SameLower => (same - same / 2, same / 2),
            Padding::Explicit(pairs) => {
                let (before, after) = self.entry("padding", pairs)?;
                (self.bounded("padding", before, 0)? as i64, self.bounded("padding", after, 0)? as i64)
            }
        };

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
        Ok(windows)
    }
}
