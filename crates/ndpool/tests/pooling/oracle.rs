//! Pooling as the contract words it, with no thought of speed and no code from the library.

use ndarray::{ArrayD, Dimension};
use ndpool::Bins;

#[derive(Clone, Copy, Debug)]
pub enum Rule {
    Keep,
    Sliding { k: i64, s: i64, d: i64, before: i64, after: i64, ceil: bool },
    Adaptive(i64, Bins),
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

/// The windows of an axis of `n` cells, or `None` if the contract refuses them.
pub fn lines(rule: Rule, n: usize) -> Option<Vec<Line>> {
    let n = n as i64;
    let line = |taps: Vec<i64>, end: i64| Line {
        cells: taps
            .iter()
            .zip(0..)
            .filter(|(at, _)| (0..n).contains(at))
            .map(|(&at, tap)| (at as usize, tap))
            .collect(),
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
pub fn pool<R>(shape: &[usize], rules: &[Rule], mut reduce: impl FnMut(&[Cell], usize) -> R) -> Option<ArrayD<R>> {
    let axes: Vec<Vec<Line>> = rules.iter().zip(shape).map(|(&rule, &n)| lines(rule, n)).collect::<Option<_>>()?;
    let (mut cells, mut longer) = (vec![], vec![]);
    Some(ArrayD::from_shape_fn(axes.iter().map(Vec::len).collect::<Vec<_>>(), |output| {
        let mut padded = 1;
        cells.clear();
        cells.push(Cell { flat: 0, index: 0, tap: 0 });
        for (axis, &i) in output.slice().iter().enumerate() {
            let (line, n) = (&axes[axis][i], shape[axis]);
            for Cell { flat, index, tap } in cells.drain(..) {
                let index = |at| if matches!(rules[axis], Rule::Keep) { index } else { index * n + at };
                longer.extend(line.cells.iter().map(|&(at, own)| Cell {
                    flat: flat * n + at,
                    index: index(at),
                    tap: tap * line.taps + own,
                }));
            }
            std::mem::swap(&mut cells, &mut longer);
            padded *= line.padded;
        }
        reduce(&cells, padded)
    }))
}

/// The first cell that no other `beats`, or the last NaN.
pub fn best<T: PartialOrd>(x: &[T], cells: &[Cell], beats: fn(&T, &T) -> bool) -> Cell {
    let is_nan = |value: &T| value.partial_cmp(value).is_none();
    let wins = |cell: Cell, best: Cell| is_nan(&x[cell.flat]) || beats(&x[cell.flat], &x[best.flat]);
    cells.iter().fold(cells[0], |best, &cell| if wins(cell, best) { cell } else { best })
}

/// The lower and the upper middle cell, or the last NaN twice. Of equal cells, the later comes first.
pub fn middles<T: PartialOrd>(x: &[T], cells: &[Cell]) -> [Cell; 2] {
    if let Some(&nan) = cells.iter().rfind(|cell| x[cell.flat].partial_cmp(&x[cell.flat]).is_none()) {
        return [nan; 2];
    }
    let mut sorted: Vec<Cell> = cells.iter().rev().copied().collect();
    sorted.sort_by(|a, b| x[a.flat].partial_cmp(&x[b.flat]).unwrap());
    [sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2]]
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
