//! The cases of `bench/workloads.toml`, each in its layouts and modes.

use ndpool::{Layout, Pool, Window};
use toml::{Table, Value};

pub struct Row {
    pub name: String,
    pub pool: Pool,
    pub layout: Layout,
    pub dtype: String,
    pub train: bool,
    pub indices: bool,
    pub fractional: bool,
}

impl Row {
    /// The bytes that must move, given the number of results and the size of a cell.
    pub fn least_traffic(&self, outputs: usize, size: usize) -> usize {
        (self.layout.len() + outputs) * size * (1 + usize::from(self.train))
            + usize::from(self.indices) * outputs * size_of::<i64>()
    }
}

pub fn all() -> Vec<Row> {
    let cases: Table = include_str!("../../../../bench/workloads.toml").parse().expect("the workloads are TOML");
    let mut rows = Vec::new();
    for (name, case) in &cases {
        let (op, args, shape) = (case["op"].as_str().expect("op is a name"), &case["args"], sizes(&case["shape"]));
        let layouts = [("first", Layout::row_major(&shape)), ("last", channels_last(&shape))];
        for (order, layout) in &layouts[..if shape[1] > 1 { 2 } else { 1 }] {
            for mode in &["fwd", "train"][..if flag(case, "train", false) { 2 } else { 1 }] {
                rows.push(Row {
                    name: format!("{name}/{order}/{mode}"),
                    pool: pool(op, args).axes(2..shape.len() as isize),
                    layout: layout.clone(),
                    dtype: case.get("dtype").and_then(Value::as_str).unwrap_or("float32").into(),
                    train: *mode == "train",
                    indices: flag(args, "return_indices", false),
                    fractional: op.starts_with("fractional"),
                });
            }
        }
    }
    rows
}

/// The operator that `torch.nn.functional` has under this name.
fn pool(op: &str, args: &Value) -> Pool {
    let given = |name: &str, default: &[usize]| args.get(name).map_or(default.to_vec(), sizes);
    let window = match op.split('_').next() {
        Some("adaptive") => Window::adaptive(sizes(&args["output_size"])),
        Some("fractional") => Window::fractional(sizes(&args["kernel_size"]), sizes(&args["output_size"])),
        _ => Window::sliding(sizes(&args["kernel_size"]))
            .stride(given("stride", &[]))
            .dilation(given("dilation", &[]))
            .padding(&given("padding", &[0])[..])
            .ceil_mode(flag(args, "ceil_mode", false)),
    };
    match op.rsplit('_').nth(1) {
        Some("max") => Pool::max(window),
        Some("avg") => Pool::mean(window).count_include_pad(flag(args, "count_include_pad", true)),
        Some("lp") => Pool::lp(window).p(sizes(&args["norm_type"])[0] as f64),
        _ => panic!("the workloads have an unknown op, {op}"),
    }
}

fn channels_last(shape: &[usize]) -> Layout {
    let stored = Layout::row_major(&[&shape[..1], &shape[2..], &shape[1..2]].concat());
    let mut strides = stored.strides().to_vec();
    strides[1..].rotate_right(1);
    Layout::new(shape, &strides, 0)
}

fn sizes(value: &Value) -> Vec<usize> {
    match value {
        Value::Array(values) => values.iter().flat_map(sizes).collect(),
        _ => vec![value.as_integer().expect("a size is an integer") as usize],
    }
}

fn flag(table: &Value, name: &str, default: bool) -> bool {
    table.get(name).and_then(Value::as_bool).unwrap_or(default)
}
