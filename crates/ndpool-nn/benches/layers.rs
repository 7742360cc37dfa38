//! What a layer and a graph node cost over the bare plan, on the ResNet stem's max pool.
//!
//!     cargo bench --bench layers
//!
//! The plan has its buffers ready. The others allocate their results, and the graph is built anew on each call.

mod clock;

use ndpool::{Args, BackwardArgs, Layout, Picks, Pool, Result, Scratch, Window};
use ndpool_nn::{Graph, Layer, Mode, Pooling, Tensor};

fn main() -> Result<()> {
    println!("{:30}{:>10}{:>10}{:>8}{:>10}{:>8}", "", "plan µs", "layer µs", "ratio", "graph µs", "ratio");
    for batch in [1, 32] {
        for (order, shape, axes) in [("NCHW", [batch, 64, 112, 112], [2, 3]), ("NHWC", [batch, 112, 112, 64], [1, 2])] {
            let pool = Pool::max(Window::sliding([3, 3]).stride([2, 2]).padding([1, 1])).axes(axes);
            for mode in [Mode::Inference, Mode::Training] {
                let [plan, layer, graph] = race(&pool, &shape, mode)?;
                let name = format!("batch {batch} {order} {mode:?}");
                println!("{name:30}{plan:10.1}{layer:10.1}{:8.2}{graph:10.1}{:8.2}", layer / plan, graph / plan);
            }
        }
    }
    Ok(())
}

/// In training, each runs forward and backward.
fn race(pool: &Pool, shape: &[usize], mode: Mode) -> Result<[f64; 3]> {
    let mut rng = fastrand::Rng::with_seed(0);
    let input = Tensor::from_vec((0..shape.iter().product()).map(|_| rng.f32()).collect(), shape)?;
    let mut layer = Pooling::new(pool.clone());
    let upstream = layer.forward(&input, Mode::Inference)?;

    let plan = pool.plan::<f32>(&Layout::row_major(shape))?;
    let (cells, upstream_cells) = (input.cells::<f32>()?, upstream.cells::<f32>()?);
    let (mut output, mut gradient) = (vec![0.0; upstream.len()], vec![0.0; input.len()]);
    let (mut picks, mut scratch) = (Picks::new(), Scratch::new());
    let mut bare = || match mode {
        Mode::Inference => plan.run(Args::new(&cells, &mut output), &mut scratch),
        Mode::Training => {
            plan.run(Args::new(&cells, &mut output).saving(&mut picks), &mut scratch)?;
            plan.backward(BackwardArgs::new(&upstream_cells, &mut gradient).saved(&picks), &mut scratch)
        }
    };
    let mut layered = || {
        let _output = layer.forward(&input, mode)?;
        (mode == Mode::Training).then(|| layer.backward(&upstream)).transpose()
    };
    let graphed = || {
        let mut graph = Graph::new(mode);
        let input = graph.variable(input.clone());
        let output = graph.pool(input, pool)?;
        (mode == Mode::Training).then(|| graph.backward_with(output, &upstream)).transpose()
    };
    Ok(clock::best_of([&mut || bare().unwrap(), &mut || drop(layered().unwrap()), &mut || _ = graphed().unwrap()]))
}
