//! Pooling as the contract words it, with no thought of speed and no code from the library.

use ndarray::{Array2, ArrayD, Dimension};
use ndpool::{Bins, PaddingMode, QuantileMethod};

#[derive(Clone, Copy, Debug)]
pub enum Rule {
    Keep,
    Sliding {
        k: i64,
        s: i64,
        d: i64,
        before: i64,
        after: i64,
        ceil: bool,
    },
    Adaptive(i64, Bins),
    /// The filter has them.
    Offsets,
}

/// One window of one axis.
#[derive(Clone, Debug)]
pub struct Line {
    /// As `(position, tap of the kernel)`.
    pub cells: Vec<(usize, usize)>,
    pub taps: usize,
    /// Its real cells plus its cells of padding.
    pub padded: usize,
}

/// What a filter has beyond its rules.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// For each axis, or none at all.
    pub modes: Vec<Option<PaddingMode>>,
    pub constant: f64,
    /// Row-major over the kernel.
    pub footprint: Option<Vec<bool>>,
    /// The start and the stop of each window, along the axis that has offsets.
    pub offsets: Vec<[i64; 2]>,
}

/// The position of constant padding, and its index.
const CONSTANT: usize = usize::MAX;

/// The cell that a position of padding copies.
fn source(mut at: i64, n: i64, mode: PaddingMode) -> usize {
    while !(0..n).contains(&at) {
        at = match mode {
            PaddingMode::Constant => return CONSTANT,
            PaddingMode::Wrap => at - at.signum() * n,
            PaddingMode::Reflect if n > 1 => {
                if at < 0 {
                    -at
                } else {
                    2 * (n - 1) - at
                }
            }
            PaddingMode::Symmetric => {
                if at < 0 {
                    -1 - at
                } else {
                    2 * n - 1 - at
                }
            }
            _ => at.clamp(0, n - 1),
        };
    }
    at as usize
}

/// The windows of an axis of `n` cells, or `None` if the contract refuses them.
pub fn lines(rule: Rule, n: usize, mode: Option<PaddingMode>) -> Option<Vec<Line>> {
    let n = n as i64;
    let cell = |at: i64, end: i64| match mode {
        Some(mode) => (at < end).then(|| source(at, n, mode)),
        None => (0..n).contains(&at).then_some(at as usize),
    };
    let line = |taps: Vec<i64>, end: i64| Line {
        cells: taps.iter().zip(0..).filter_map(|(&at, tap)| Some((cell(at, end)?, tap))).collect(),
        taps: taps.len(),
        padded: taps.iter().filter(|&&at| at < end).count(),
    };
    let lines: Vec<Line> = match rule {
        Rule::Keep => (0..n).map(|i| line(vec![i], n)).collect(),
        Rule::Sliding { k, s, d, before, after, ceil } => {
            let steps = (n + before + after - (d * (k - 1) + 1)) as f64 / s as f64;
            let mut count = if ceil { steps.ceil() } else { steps.floor() } as i64 + 1;
            if ceil && (count - 1) * s - before >= n {
                count -= 1;
            }
            (0..count).map(|i| line((0..k).map(|j| i * s - before + j * d).collect(), n + after)).collect()
        }
        Rule::Offsets => unreachable!("the filter has them"),
        Rule::Adaptive(m, bins) => {
            let bin = |i: i64| match bins {
                Bins::Cover => i * n / m..((i + 1) * n + m - 1) / m,
                Bins::Partition => i * n / m..((i + 1) * n / m).max(i * n / m + 1),
                _ => i * (n / m)..if i == m - 1 { n } else { (i + 1) * (n / m) },
            };
            (0..m).map(|i| line(bin(i).collect(), n)).collect()
        }
    };
    (!lines.is_empty() && lines.iter().all(|line| !line.cells.is_empty())).then_some(lines)
}

/// A real cell of a window.
#[derive(Clone, Copy, Debug)]
pub struct Cell {
    /// Row-major over all axes.
    pub flat: usize,
    /// Row-major over the pooled axes.
    pub index: usize,
    /// Row-major over the kernel.
    pub tap: usize,
}

/// Calls `reduce` with each window's real cells, in row-major order, and its size with padding.
pub fn pool<R>(shape: &[usize], rules: &[Rule], reduce: impl FnMut(&[Cell], usize) -> R) -> Option<ArrayD<R>> {
    filter(shape, rules, &Filter::default(), reduce)
}

/// [`pool`] for a filter. Constant padding has the index -1, and lies in a second array of the same shape that
/// follows the first.
pub fn filter<R>(
    shape: &[usize],
    rules: &[Rule],
    filter: &Filter,
    mut reduce: impl FnMut(&[Cell], usize) -> R,
) -> Option<ArrayD<R>> {
    let between = |&[start, stop]: &[i64; 2]| {
        let cells: Vec<_> = (start as usize..stop as usize).zip(0..).collect();
        Line { taps: cells.len(), padded: cells.len(), cells }
    };
    let along = |axis: usize| match rules[axis] {
        Rule::Offsets => Some(filter.offsets.iter().map(between).collect()),
        rule => lines(rule, shape[axis], filter.modes.get(axis).copied().flatten()),
    };
    let axes: Vec<Vec<Line>> = (0..shape.len()).map(along).collect::<Option<_>>()?;
    let (mut cells, mut longer) = (vec![], vec![]);
    Some(ArrayD::from_shape_fn(axes.iter().map(Vec::len).collect::<Vec<_>>(), |output| {
        let lines = || output.slice().iter().zip(&axes).map(|(&i, lines)| &lines[i]);
        cells.clear();
        cells.push(Cell { flat: 0, index: 0, tap: 0 });
        for (axis, line) in lines().enumerate() {
            let n = shape[axis];
            for Cell { flat, index, tap } in cells.drain(..) {
                let index = |at| match rules[axis] {
                    _ if index == CONSTANT || at == CONSTANT => CONSTANT,
                    Rule::Keep => index,
                    _ => index * n + at,
                };
                longer.extend(line.cells.iter().map(|&(at, own)| Cell {
                    flat: flat * n + at.min(n - 1),
                    index: index(at),
                    tap: tap * line.taps + own,
                }));
            }
            std::mem::swap(&mut cells, &mut longer);
        }
        cells
            .iter_mut()
            .filter(|cell| cell.index == CONSTANT)
            .for_each(|cell| cell.flat += shape.iter().product::<usize>());
        let Some(footprint) = &filter.footprint else {
            return reduce(&cells, lines().map(|line| line.padded).product());
        };
        cells.retain(|cell| footprint[cell.tap]);
        let is_padded = |tap: usize| {
            lines().rev().try_fold(tap, |tap, line| (tap % line.taps < line.padded).then_some(tap / line.taps))
        };
        reduce(&cells, (0..footprint.len()).filter(|&tap| footprint[tap] && is_padded(tap).is_some()).count())
    }))
}

/// The first cell that no other `beats`, or the last NaN.
pub fn best<T: PartialOrd>(x: &[T], cells: &[Cell], beats: fn(&T, &T) -> bool) -> Cell {
    let is_nan = |value: &T| value.partial_cmp(value).is_none();
    let wins = |cell: Cell, best: Cell| is_nan(&x[cell.flat]) || beats(&x[cell.flat], &x[best.flat]);
    cells.iter().fold(cells[0], |best, &cell| if wins(cell, best) { cell } else { best })
}

/// The cells below and above a quantile, or the last NaN twice, and how far it is from the first to the second. Of equal
/// cells, the later comes first.
pub fn around<T: PartialOrd>(x: &[T], cells: &[Cell], q: f64, method: QuantileMethod) -> ([Cell; 2], f64) {
    if let Some(&nan) = cells.iter().rfind(|cell| x[cell.flat].partial_cmp(&x[cell.flat]).is_none()) {
        return ([nan; 2], 0.0);
    }
    let mut sorted: Vec<Cell> = cells.iter().rev().copied().collect();
    sorted.sort_by(|a, b| x[a.flat].partial_cmp(&x[b.flat]).unwrap());
    let position = q * (sorted.len() - 1) as f64;
    let position = match method {
        QuantileMethod::Lower => position.floor(),
        QuantileMethod::Higher => position.ceil(),
        QuantileMethod::Nearest => position.round_ties_even(),
        QuantileMethod::Midpoint => (position.floor() + position.ceil()) / 2.0,
        _ => position,
    };
    ([position.floor(), position.ceil()].map(|rank| sorted[rank as usize]), position.fract())
}

/// The smallest of the most frequent values.
pub fn mode(values: impl Iterator<Item = i128>) -> i128 {
    let mut counts = std::collections::BTreeMap::new();
    values.for_each(|value| *counts.entry(value).or_insert(0) += 1);
    counts.into_iter().max_by_key(|&(value, count)| (count, -value)).unwrap().0
}

/// The integer nearest to `sum / divisor`, and the even one of two.
pub fn nearest(sum: i128, divisor: i128) -> i128 {
    let around = sum / divisor - 1..=sum / divisor + 1;
    around.min_by_key(|quotient| ((sum - quotient * divisor).abs(), quotient & 1)).unwrap()
}

/// The sum of `values` over `divisor`, and the same of their magnitudes. Nothing overflows unless these results do.
pub fn quotients(values: &[f64], divisor: f64) -> (f64, f64) {
    let largest = values.iter().fold(0.0, |largest, value| value.abs().max(largest));
    let scale = if largest > 1e200 { 2f64.powi(100) } else { 1.0 };
    // Rounding must not take a mean past the largest of its cells.
    let bound = largest * (values.len() as f64 / divisor.abs());
    let quotient = |term: fn(f64) -> f64| {
        (values.iter().map(|value| term(value / scale)).sum::<f64>() / divisor * scale).clamp(-bound, bound)
    };
    (quotient(|value| value), quotient(f64::abs).abs())
}

/// The standard deviation: NaN unless there are more than `ddof` values, all of them finite.
pub fn deviation(values: &[f64], ddof: usize) -> f64 {
    if values.len() <= ddof || values.iter().any(|value| !value.is_finite()) {
        return f64::NAN;
    }
    // In units of the largest, no square overflows or underflows. From the first, equal values are all exactly 0.
    let unit = values.iter().fold(f64::MIN_POSITIVE, |largest, value| value.abs().max(largest));
    let shifted = || values.iter().map(|value| value / unit - values[0] / unit);
    let mean = accurate_sum(shifted()) / values.len() as f64;
    (accurate_sum(shifted().map(|value| (value - mean).powi(2))) / (values.len() - ddof) as f64).sqrt() * unit
}

/// Kahan's compensated sum.
fn accurate_sum(values: impl Iterator<Item = f64>) -> f64 {
    let add = |(sum, excess): (f64, f64), value: f64| {
        (sum + (value - excess), (sum + (value - excess) - sum) - (value - excess))
    };
    values.fold((0.0, 0.0), add).0
}

/// Every combination of one weighted position for each axis, as its place in row-major order and its whole weight.
fn combinations<W: Copy + std::ops::Mul<Output = W>>(
    shape: &[usize],
    axes: &[Vec<(usize, W)>],
    one: W,
) -> Vec<(usize, W)> {
    axes.iter().zip(shape).fold(vec![(0, one)], |so_far, (axis, n)| {
        so_far
            .iter()
            .flat_map(|&(flat, weight)| axis.iter().map(move |&(at, own)| (flat * n + at, weight * own)))
            .collect()
    })
}

/// The cells of each area bin with their weights, and the weight of a whole cell.
pub fn area_bins(shape: &[usize], rules: &[Rule]) -> (ArrayD<Vec<(usize, i128)>>, i128) {
    let counts: Vec<usize> = rules
        .iter()
        .zip(shape)
        .map(|(rule, &n)| if let Rule::Adaptive(m, _) = rule { *m as usize } else { n })
        .collect();
    // On an axis of `n * m` steps, a cell has `m` and a bin `n`.
    let along = |axis: usize, bin: usize| {
        let (n, m) = (shape[axis], counts[axis]);
        let common = |cell: usize| ((cell + 1) * m).min((bin + 1) * n) as i128 - (cell * m).max(bin * n) as i128;
        (bin * n / m..n).map(|cell| (cell, common(cell))).take_while(|&(_, weight)| weight > 0).collect()
    };
    let bins = ArrayD::from_shape_fn(counts.clone(), |at| {
        combinations(shape, &(0..shape.len()).map(|axis| along(axis, at[axis])).collect::<Vec<_>>(), 1)
    });
    (bins, counts.iter().product::<usize>() as i128)
}

/// The cells that make up each bin of some regions, with their weights. The corners of `boxes` count cells.
/// It is RoI align if it has `sampling`: the ratio, and whether boxes are aligned.
pub fn regions(
    shape: &[usize],
    cells: &[f64],
    boxes: &Array2<f64>,
    size: &[usize],
    sampling: Option<(usize, bool)>,
) -> ArrayD<Vec<(usize, f64)>> {
    let along = |row: usize, axis: usize, bin: f64| -> Vec<(usize, f64)> {
        let (column, n, m) = (size.len() - axis, shape[2 + axis] as f64, size[axis] as f64);
        let (start, end) = (boxes[[row, column]], boxes[[row, column + size.len()]]);
        let Some((ratio, aligned)) = sampling else {
            let (start, step) = (start.round(), (end.round() - start.round() + 1.0).max(1.0) / m);
            let range = (bin * step).floor() + start..((bin + 1.0) * step).ceil() + start;
            return (0..n as usize).filter(|&cell| range.contains(&(cell as f64))).map(|cell| (cell, 1.0)).collect();
        };
        let (start, step) =
            if aligned { (start - 0.5, (end - start) / m) } else { (start, (end - start).max(1.0) / m) };
        let samples = if ratio > 0 { ratio as f64 } else { step.ceil() };
        let positions = (0..samples as usize).map(|sample| start + bin * step + (sample as f64 + 0.5) * step / samples);
        let inside: Vec<f64> =
            positions.filter(|at| (-1.0..=n).contains(at)).map(|at| at.clamp(0.0, n - 1.0)).collect();
        let weight =
            |cell: usize| inside.iter().map(|at| (1.0 - (at - cell as f64).abs()).max(0.0) / samples).sum::<f64>();
        (0..n as usize).map(|cell| (cell, weight(cell))).filter(|&(_, weight)| weight > 0.0).collect()
    };
    ArrayD::from_shape_fn([&[boxes.nrows(), shape[1]], size].concat(), |at| {
        let lead = [vec![(boxes[[at[0], 0]] as usize, 1.0)], vec![(at[1], 1.0)]];
        let axes: Vec<_> =
            lead.into_iter().chain((0..size.len()).map(|axis| along(at[0], axis, at[2 + axis] as f64))).collect();
        let all = combinations(shape, &axes, 1.0);
        if sampling.is_some() {
            return all;
        }
        let wins = |best: (usize, f64), next: (usize, f64)| {
            if cells[next.0] > cells[best.0] || cells[next.0].is_nan() { next } else { best }
        };
        all.into_iter().reduce(wins).into_iter().collect()
    })
}
