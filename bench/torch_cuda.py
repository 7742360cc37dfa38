"""Times PyTorch's CUDA kernels on the benchmark's cases, and compares them with the GPU benchmark's output.

cargo run --release -p ndpool-wgpu --example bench > gpu.txt
python bench/torch_cuda.py gpu.txt
"""

import argparse
import statistics
import sys
from pathlib import Path

import torch
from common import arguments, first, geomean, make_input, rows
from peers import upstream_gradient

REPEATS, ROUNDS = 20, 5


def step(case, layout, mode, device):
    """The row as a function of data that is already on the device."""
    x = make_input(case, layout)
    # ndpool's GPU has no bfloat16, so both run that row in float16.
    x = x.to(device, torch.float16 if x.dtype == torch.bfloat16 else x.dtype)
    args = {name: value.to(device) if torch.is_tensor(value) else value for name, value in arguments(case).items()}
    forward = lambda: first(getattr(torch.nn.functional, case["op"])(x, **args))
    if mode == "fwd":
        return forward
    upstream = upstream_gradient(forward())
    x.requires_grad_()
    return lambda: torch.autograd.grad(forward(), x, upstream)[0]


def micros(run):
    """The median time by the GPU's clock. A graph replays the kernels, so that Python's own time does not count."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            run()
    with torch.cuda.graph(graph, stream=stream):
        for _ in range(REPEATS):
            run()
    graph.replay()
    times = []
    for _ in range(ROUNDS):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1e3 / REPEATS)
    return statistics.median(times)


def read_times(path):
    lines = (line.split() for line in path.read_text(encoding="utf-8").splitlines() if not line.startswith("#"))
    return {name: float(time) for name, _, time, *_ in lines}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("ndpool", nargs="?", type=Path, help="what the GPU benchmark printed on this machine")
    parser.add_argument("--only", default="", help="a regular expression for the rows' names")
    options = parser.parse_args()
    ours = read_times(options.ndpool) if options.ndpool else {}
    if not torch.cuda.is_available():
        sys.exit(f"PyTorch {torch.__version__} finds no CUDA device")

    print(f"# {torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(f"# {'row':32}{'torch µs':>12}{'ndpool µs':>12}{'speed-up':>10}")
    ratios = []
    for name, case, layout, mode in rows(options.only):
        if "float" not in case.get("dtype", "float32"):
            continue
        theirs = micros(step(case, layout, mode, "cuda"))
        line = f"{name:34}{theirs:12.1f}"
        if name in ours:
            ratios.append(theirs / ours[name])
            line += f"{ours[name]:12.1f}{ratios[-1]:10.2f}"
        print(line)
    if ratios:
        print(f"# Geometric mean of the speed-up over {len(ratios)} rows: {geomean(ratios):.2f}")


if __name__ == "__main__":
    main()
