//! An axis's windows, sorted into *zones* that a stencil can run without looking for edges.

use super::axis::{Axis, Rule, Span, gcd};
use super::sliding::Sliding;
use std::ops::Range;

/// Windows that differ only by a shift. The steps between them, and between their taps, are in [`Zones`].
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Zone {
    pub first_window: usize,
    pub windows: usize,
    /// Where the first window has its first real tap, and which tap of the kernel that is.
    pub first_cell: i64,
    pub first_tap: i64,
    pub taps: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Zones {
    pub list: Vec<Zone>,
    /// From one window of a zone to the next: in windows, and in cells.
    pub window_step: usize,
    pub stride: usize,
    /// From one real tap to the next: in taps of the kernel, and in cells.
    pub tap_step: i64,
    pub dilation: usize,
}

impl Zones {
    /// The part of each zone that lies among some windows.
    #[inline]
    pub fn within(&self, windows: &Range<usize>) -> impl Iterator<Item = Zone> {
        let step = self.window_step;
        // Irregular windows may have a zone each. They are in order.
        let before = |window| self.list.partition_point(|zone| zone.first_window < window);
        let near = if self.stride == 0 {
            before(windows.start).saturating_sub(1)..before(windows.end)
        } else {
            0..self.list.len()
        };
        self.list[near].iter().filter_map(move |zone| {
            let before = |window: usize| {
                let distance = window.saturating_sub(zone.first_window);
                if step == 1 { distance } else { distance.div_ceil(step) }.min(zone.windows)
            };
            let part = before(windows.start)..before(windows.end);
            (!part.is_empty()).then(|| Zone {
                first_window: zone.first_window + part.start * step,
                windows: part.len(),
                first_cell: zone.first_cell + (part.start * self.stride) as i64,
                ..*zone
            })
        })
    }
}

impl Axis {
    pub(crate) fn zones(&self) -> Zones {
        let plain = Zones { list: Vec::new(), window_step: 1, stride: 0, tap_step: 1, dilation: self.dilation() };
        match &self.rule {
            Rule::Sliding(sliding) => {
                Zones { list: of_sliding(sliding, self.len, self.count).collect(), stride: sliding.stride, ..plain }
            }
            Rule::Backward(forward) if forward.sliding().is_some() => of_backward(forward, plain),
            _ => {
                // Neighbours that have the same cells make one zone, of stride 0.
                let mut list: Vec<Zone> = Vec::new();
                for window in 0..self.count {
                    let Span { first, cells: taps } = self.span(window);
                    let first_cell = first as i64;
                    match list.last_mut() {
                        Some(last) if (last.first_cell, last.taps) == (first_cell, taps) => last.windows += 1,
                        _ => list.push(Zone { first_window: window, windows: 1, first_cell, first_tap: 0, taps }),
                    }
                }
                Zones { list, ..plain }
            }
        }
    }
}

fn of_sliding(sliding: &Sliding, len: usize, count: usize) -> impl Iterator<Item = Zone> {
    sliding.rows(len, count).into_iter().map(|(windows, taps)| Zone {
        first_window: windows.start,
        windows: windows.len(),
        first_cell: sliding.position(windows.start, taps.start),
        first_tap: taps.start as i64,
        taps: taps.len(),
    })
}

/// Cells a stride apart are hit by the same taps, so each such phase is a sliding window over the windows.
fn of_backward(forward: &Axis, mut zones: Zones) -> Zones {
    let sliding = forward.sliding().expect("the caller has looked");
    let stride = sliding.stride;
    let tap_step = sliding.stride / gcd(sliding.stride, sliding.dilation);
    // The last tap that hits a phase belongs to its first window.
    let mut last_taps = vec![None; stride.min(forward.len)];
    for tap in (0..sliding.kernel).rev().take(tap_step) {
        if let Some(last) = last_taps.get_mut(sliding.position(0, tap).rem_euclid(stride as i64) as usize) {
            *last = Some(tap);
        }
    }
    for (phase, last) in last_taps.into_iter().enumerate() {
        let cells = (forward.len - phase).div_ceil(stride);
        let distance = |tap: usize| phase as i64 - sliding.position(0, tap);
        let Some(last) = last else {
            zones.list.push(Zone { first_window: phase, windows: cells, first_cell: 0, first_tap: 0, taps: 0 });
            continue;
        };
        let kernel = last / tap_step + 1;
        let before = -distance(last) / stride as i64;
        let over_windows = Sliding { kernel, stride: 1, dilation: zones.dilation, before, after: 0 };
        zones.list.extend(of_sliding(&over_windows, forward.count, cells).map(|zone| Zone {
            first_window: phase + zone.first_window * stride,
            first_tap: last as i64 - zone.first_tap * tap_step as i64,
            ..zone
        }));
    }
    Zones { window_step: stride, stride: 1, tap_step: -(tap_step as i64), ..zones }
}
