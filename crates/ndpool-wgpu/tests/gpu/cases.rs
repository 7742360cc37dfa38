//! Seeded random operators, layouts and cells.

use fastrand::Rng;
use ndpool::{Bins, Layout, Padding, PaddingMode, Pool, Reduction, Window};

#[derive(Clone, Debug)]
pub struct Case {
    pub pool: Pool,
    pub reduction: Reduction,
    pub layout: Layout,
    /// Whether the windows are fractional.
    pub placed: bool,
    pub draws: bool,
    /// The shape of the weights.
    pub weights: Option<Vec<usize>>,
    /// The shape of the mask.
    pub mask: Option<Vec<usize>>,
    /// Whether it has a padding mode.
    pub extended: bool,
    /// A pool that sums over the same windows, unless they are fractional.
    pub sum: Pool,
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// The axes in any order, now and then reversed, repeated or with gaps.
pub fn layout(rng: &mut Rng, shape: &[usize]) -> Layout {
    let mut order: Vec<usize> = (0..shape.len()).collect();
    match rng.u8(..3) {
        0 => rng.shuffle(&mut order),
        1 => order.rotate_left(1),
        _ => {}
    }
    let sliced = rng.u8(..5) == 0;
    let (mut strides, mut offset, mut stride) =
        (vec![0isize; shape.len()], if sliced { pick(rng, &[0, 3, 4]) } else { 0 }, 1);
    for &axis in order.iter().rev() {
        strides[axis] = stride * if sliced { pick(rng, &[1, 1, -1, 2, 0]) } else { 1 };
        offset += (shape[axis] - 1) * strides[axis].min(0).unsigned_abs();
        stride = stride.max(strides[axis].abs() * shape[axis] as isize);
    }
    Layout::new(shape, &strides, offset)
}

/// A shape of at most `cells`, and the axes to pool, in any order. The others often have whole vectors.
pub fn shape(rng: &mut Rng, cells: usize) -> (Vec<usize>, Vec<usize>) {
    loop {
        let rank = pick(rng, &[1, 2, 3, 3, 4, 4, 5]);
        let mut axes: Vec<usize> = (0..rank).filter(|&axis| rng.u8(..4) < if axis == 0 { 1 } else { 3 }).collect();
        rng.shuffle(&mut axes);
        let len = |axis| match pick(rng, &[5, 20, 20, 70, 600]) {
            most if axes.contains(&axis) => rng.usize(1..=most),
            _ => pick(rng, &[1, 2, 3, 4, 4, 8, 12, 32]),
        };
        let shape: Vec<usize> = (0..rank).map(len).collect();
        if !axes.is_empty() && shape.iter().product::<usize>() <= cells {
            return (shape, axes);
        }
    }
}

fn sliding(rng: &mut Rng, lens: &[usize]) -> (Window, Vec<usize>) {
    let (mut kernel, mut stride, mut dilation, mut padding) = (vec![], vec![], vec![], vec![]);
    for &len in lens {
        let (medium, any) = (rng.usize(4..=13), rng.usize(1..=len.min(150)));
        let (k, d) = (pick(rng, &[1, 2, 3, 3, medium, medium, any]), pick(rng, &[1, 1, 1, 1, 2, 3]));
        let reach = d * (k - 1);
        let uneven = (rng.usize(0..=reach), rng.usize(0..=reach));
        kernel.push(k);
        stride.push(pick(rng, &[1, 1, 2, 2, k, 5]));
        dilation.push(d);
        padding.push(pick(rng, &[(0, 0), (reach / 2, reach / 2), uneven]));
    }
    let window = Window::sliding(kernel.clone()).stride(stride).dilation(dilation);
    (window.padding(Padding::Explicit(padding)).ceil_mode(rng.bool()), kernel)
}

fn with_modes(rng: &mut Rng, window: Window, axes: usize) -> Window {
    use PaddingMode::*;
    let choices = [None, Some(Constant), Some(Edge), Some(Reflect), Some(Symmetric), Some(Wrap)];
    let modes: Vec<Option<PaddingMode>> = (0..axes).map(|_| pick(rng, &choices)).collect();
    window.padding_value(if modes.contains(&Some(Constant)) { 0.5 } else { 0.0 }).padding_mode(modes)
}

impl Case {
    pub fn new(reduction: Reduction, window: Window, axes: &[usize], layout: Layout) -> Self {
        let pool = |reduction| Pool::new(reduction, window.clone()).axes(axes.iter().map(|&axis| axis as isize));
        let (pool, sum) = (pool(reduction), pool(Reduction::Sum));
        Self { pool, reduction, layout, placed: false, draws: false, weights: None, mask: None, extended: false, sum }
    }

    pub fn with(self, option: impl FnOnce(Pool) -> Pool) -> Self {
        Self { pool: option(self.pool), ..self }
    }

    pub fn drawing(self) -> Self {
        Self { draws: true, ..self.with(|pool| pool.training(true)) }
    }

    /// A case that the CPU accepts, with at most `cells` cells in its input and in its result.
    pub fn random(rng: &mut Rng, reduction: Reduction, cells: usize) -> Self {
        loop {
            let (shape, axes) = shape(rng, cells);
            let lens: Vec<usize> = axes.iter().map(|&axis| shape[axis]).collect();
            let mut sizes = |most: fn(usize) -> usize| lens.iter().map(|&len| rng.usize(1..=most(len))).collect();
            let [bins, kernel, count]: [Vec<usize>; 3] =
                [sizes(|len| len + len / 2), sizes(|len| len.min(6)), sizes(|len| len)];
            let kind = rng.u8(..7);
            let (window, kernel) = match kind {
                0 => (Window::global(), vec![]),
                1 => (Window::adaptive(bins).bins(pick(rng, &[Bins::Cover, Bins::Partition, Bins::Block])), vec![]),
                2 => (Window::fractional(kernel, count), vec![]),
                _ => sliding(rng, &lens),
            };
            let extended = kind > 2 && rng.u8(..3) == 0;
            let window = if extended { with_modes(rng, window, lens.len()) } else { window };
            let mask = (rng.u8(..4) == 0).then(|| shape.iter().map(|&len| pick(rng, &[1, len, len])).collect());
            let channel = (0..shape.len()).rfind(|axis| !axes.contains(axis)).filter(|_| rng.bool());
            let weights = channel.map(|axis| shape[axis]).into_iter().chain(kernel).collect();
            let case = Self {
                placed: kind == 2,
                mask,
                extended,
                weights: (reduction == Reduction::Weighted).then_some(weights),
                ..Self::new(reduction, window, &axes, layout(rng, &shape))
            };
            let case = case.with_options(rng);
            if case.pool.plan::<f32>(&case.layout).is_ok_and(|plan| plan.output_layout().len() <= cells) {
                return case;
            }
        }
    }

    /// A case of the kind that networks have: dense, with small windows, and often with whole vectors along its rows.
    pub fn regular(rng: &mut Rng, reduction: Reduction) -> Self {
        let (kernel, stride) = pick(rng, &[(2, 2), (3, 2), (3, 1), (3, 1), (4, 2), (3, 3), (5, 1), (11, 1)]);
        let [height, width] = [rng.usize(3..20), pick(rng, &[7, 12, 14, 16, 24, 40])];
        let window = Window::sliding([kernel]).stride([stride]).padding([(kernel - 1) / 2]);
        let (axes, shape) =
            pick(rng, &[([1, 2], [2, height, width]), ([2, 1], [3, height, width]), ([0, 1], [height, width, 8])]);
        let mask = (rng.u8(..5) == 0).then(|| shape.into());
        let skips_nan = rng.u8(..5) == 0;
        let case = Self { mask, ..Self::new(reduction, window, &axes, Layout::row_major(&shape)) };
        case.with(|pool| pool.skip_nan(skips_nan)).with_options(rng)
    }

    fn with_options(self, rng: &mut Rng) -> Self {
        match self.reduction {
            Reduction::Mean if rng.u8(..5) == 0 => self.with(|pool| pool.divisor_override(pick(rng, &[-3, 7]))),
            Reduction::Mean => self.with(|pool| pool.count_include_pad(rng.bool())),
            Reduction::Lp => self.with(|pool| pool.p(pick(rng, &[0.7, 1.0, 2.0, 2.0, 3.0, 4.5, f64::INFINITY]))),
            Reduction::Gem => self.with(|pool| pool.p(pick(rng, &[1.0, 2.5, 3.0])).eps(pick(rng, &[1e-6, 0.25]))),
            Reduction::Stochastic if rng.bool() => self.drawing(),
            _ => self,
        }
    }
}

/// How many cells a buffer needs to hold `layout`.
pub fn storage(layout: &Layout) -> usize {
    let moves =
        layout.shape().iter().zip(layout.strides()).map(|(&len, &by)| len.saturating_sub(1) * by.max(0) as usize);
    layout.offset() + moves.sum::<usize>() + 1
}

/// Cells that are nearly all different, or full of ties, or with NaNs and infinities. All are multiples of 1/256, so
/// that `f16` holds them, and so that rounding never decides a draw.
pub fn cells(rng: &mut Rng, len: usize) -> Vec<f64> {
    let (flavour, rarity) = (rng.u8(..4), pick(rng, &[5, 60, 1000]));
    let cell = |_| match flavour {
        0 => pick(rng, &[-1.0, -0.0, 0.0, 0.0, 1.0]),
        1 if rng.u32(..rarity) == 0 => pick(rng, &[f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY]),
        _ => plain(rng),
    };
    (0..len).map(cell).collect()
}

pub fn plain(rng: &mut Rng) -> f64 {
    f64::from(rng.i32(-512..=512)) / 256.0
}
