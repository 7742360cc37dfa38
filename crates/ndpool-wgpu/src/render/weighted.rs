//! Weighted sums, and the gradient of their weights.

use super::Renderer;
use super::folds::Accumulator;
use super::values::Body;
use crate::array::{Access, Mode};
use crate::error::Result;
use crate::schedule::{Dispatches, Hook, Windows, slide};
use crate::spot::linear_parts;
use ndpool::raw::ir::{Expr, Pass, Rule, Weights};

/// What a step along each dim adds to the position of a weight, for a spot that has a tap along each pooled dim.
fn weight_strides(Weights { view, shape, tap_strides, channel_strides }: &Weights) -> Vec<isize> {
    let channel = if shape[1] > 1 { view.strides[1] } else { 0 };
    tap_strides
        .iter()
        .zip(channel_strides)
        .map(|(tap, own)| tap.unwrap_or(0) * view.strides[0] + own * channel)
        .collect()
}

impl Renderer<'_> {
    /// A vector's cells share their tap, so it cannot lie along a pooled dim.
    fn channel_width<const N: usize>(&self, pass: &Pass, weights: &Weights, reads: [&Expr; N]) -> usize {
        if weights.tap_strides.last() == Some(&None) { self.width(pass, reads) } else { 1 }
    }

    pub(super) fn weigh(
        &self,
        pass: &Pass,
        cells: &Expr,
        weights: &Weights,
        dispatches: &mut Dispatches<'_>,
    ) -> Result<()> {
        let lift: Hook<'_> = &|shader| {
            shader.bind([self.array(&weights.view, Mode::Read).0.by(Access::Scattered)]);
            let (mut body, mut tap) = (Body::new(shader), "var tap = spot; ".to_string());
            for (dim, axis) in pass.axes.iter().enumerate().filter(|&(dim, _)| weights.tap_strides[dim].is_some()) {
                let (window, cell) =
                    if matches!(axis.rule, Rule::Backward(_)) { ("spot", "here") } else { ("here", "spot") };
                let sliding = slide(axis.forward())?;
                let distance = format!("{cell}.d{dim} + {}u - {window}.d{dim} * {}u", sliding.before, sliding.stride);
                tap += &format!("tap.d{dim} = min(({distance}) / {}u, {}u); ", sliding.dilation, sliding.kernel - 1);
            }
            let (cell, at) = (self.scalar(&mut body, cells, "spot")?, linear_parts("tap", 0, &weight_strides(weights)));
            Ok(body.end(&format!("{tap}return Acc({cell} * load_weights({at}));")))
        };
        let sum = Accumulator::sum();
        let finish: Hook<'_> = &|shader| self.stores(shader, &pass.stores, &sum.state());
        sum.fold(&Windows::of(pass), self.channel_width(pass, weights, [cells]), [lift, finish], false, dispatches)
    }

    /// Each weight is an output, and its taps are all the windows of its channel.
    pub(super) fn correlate(
        &self,
        pass: &Pass,
        [cells, upstream]: [&Expr; 2],
        weights: &Weights,
        skips_zeros: bool,
        dispatches: &mut Dispatches<'_>,
    ) -> Result<()> {
        let (forward, strides, sum) =
            (Windows::with_every_tap(&pass.axes)?, weight_strides(weights), Accumulator::sum());
        let dims = forward.dims.iter().enumerate().map(|(dim, along)| {
            let is_channel = weights.tap_strides[dim].is_none() && strides[dim] != 0;
            (along.to, (!is_channel).then(|| along.taps()))
        });
        let lift: Hook<'_> = &|shader| {
            forward.declare_locate(shader, "weighed");
            let mut body = Body::new(shader);
            let tap = body.name("weighed(spot, here)".into());
            let (cell, upstream) =
                (self.scalar(&mut body, cells, &format!("{tap}.spot"))?, self.scalar(&mut body, upstream, "spot")?);
            let counts = format!("B({tap}.real) & !(B({skips_zeros}) & is_zero({upstream}))");
            Ok(body.end(&format!("return Acc(select(F(0.0), {cell} * {upstream}, {counts}));")))
        };
        let finish: Hook<'_> = &|shader| {
            let store = &pass.stores[0];
            shader.bind([self
                .array(&store.view, if store.adds { Mode::Add } else { Mode::Write })
                .0
                .by(Access::Scattered)]);
            Ok(format!("store_output({}, {});", linear_parts("here", 0, &strides), sum.state()[0].parts[0]))
        };
        sum.fold(
            &Windows::across(dims),
            self.channel_width(pass, weights, [cells, upstream]),
            [lift, finish],
            false,
            dispatches,
        )
    }
}
