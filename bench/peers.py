"""Each peer at its best settings. `run_*` returns the function to time, or raises `Unsupported`."""

import importlib.util
import math
from functools import partial

from common import arguments, as_numpy, measure

NAMES = ["torch", "onednn", "ort", "openvino", "xla", "opencv", "xnnpack"]


class Unsupported(Exception):
    pass


def window(case):
    """Kernel, stride and padding per axis, for the peers that take plain sliding windows only."""
    args, spatial = case["args"], case["shape"][2:]
    per_axis = lambda v: list(v) if isinstance(v, list) else [v] * len(spatial)
    if case["op"].startswith("adaptive") and args["output_size"] == 1:
        return spatial, per_axis(1), per_axis(0)
    if "kernel_size" not in args or case["op"].startswith("fractional") or "dilation" in args:
        raise Unsupported
    return (
        per_axis(args["kernel_size"]),
        per_axis(args.get("stride", args["kernel_size"])),
        per_axis(args.get("padding", 0)),
    )


def upstream_gradient(y):
    import torch

    torch.manual_seed(2)
    return torch.empty_like(y).copy_(torch.randn(y.shape))


def with_autograd(function, x, y, mode):
    import torch

    if mode == "fwd":
        return lambda: function(x)
    x = x.requires_grad_()
    upstream = upstream_gradient(y).to_mkldnn() if x.is_mkldnn else upstream_gradient(y)
    return lambda: torch.autograd.grad(function(x), x, upstream)[0]


def run_torch(case, x, y, layout, mode, threads):
    import torch

    op, args = getattr(torch.nn.functional, case["op"]), arguments(case)
    return with_autograd(lambda t: op(t, **args), x, y, mode)


def run_onednn(case, x, y, layout, mode, threads):
    # PyTorch hands oneDNN plain channels-first memory; its channels-last kernels are raced through OpenVINO.
    if layout == "last" or case["op"][:2] in ("lp", "fr") or not x.is_floating_point():
        raise Unsupported
    return run_torch(case, x.to_mkldnn(), y, layout, mode, threads)


def onnx_model(case, x):
    from onnx import TensorProto, helper

    op, args = case["op"], case["args"]
    kernel, stride, pad = window(case)
    attrs = dict(kernel_shape=kernel, strides=stride, pads=pad * 2, ceil_mode=int(args.get("ceil_mode", False)))
    if op.startswith("adaptive"):
        kind, attrs = ("GlobalMaxPool" if "max" in op else "GlobalAveragePool"), {}
    elif op.startswith("max"):
        kind = "MaxPool"
    elif op.startswith("avg"):
        kind, attrs["count_include_pad"] = "AveragePool", int(args.get("count_include_pad", True))
    else:
        kind, attrs["p"] = "LpPool", args["norm_type"]
    element = {"float32": TensorProto.FLOAT, "uint8": TensorProto.UINT8, "float16": TensorProto.FLOAT16}.get(
        case.get("dtype", "float32")
    )
    if element is None:
        raise Unsupported
    outputs = [helper.make_tensor_value_info("y", element, None)]
    if args.get("return_indices"):
        outputs.append(helper.make_tensor_value_info("i", TensorProto.INT64, None))
    node = helper.make_node(kind, ["x"], [o.name for o in outputs], **attrs)
    graph = helper.make_graph([node], "pool", [helper.make_tensor_value_info("x", element, x.shape)], outputs)
    opset = 17 if kind == "AveragePool" else 18
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9).SerializeToString()


def run_ort(case, x, y, layout, mode, threads):
    import onnxruntime as ort

    if layout == "last" or mode == "train":
        raise Unsupported
    ort.disable_telemetry_events()
    feed, sessions = {"x": as_numpy(x)}, []
    for level in (ort.GraphOptimizationLevel.ORT_ENABLE_BASIC, ort.GraphOptimizationLevel.ORT_ENABLE_ALL):
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.graph_optimization_level, options.log_severity_level = threads, level, 4
        session = ort.InferenceSession(onnx_model(case, x), options, providers=["CPUExecutionProvider"])
        sessions.append((measure(partial(session.run, None, feed), 0.05), session))
    best = min(sessions, key=lambda pair: pair[0])[1]
    del sessions, session
    return lambda: best.run(None, feed)


def run_openvino(case, x, y, layout, mode, threads):
    import openvino as ov

    if mode == "train":
        raise Unsupported
    core = ov.Core()
    model = core.read_model(onnx_model(case, x), b"")
    if layout == "last":
        axes = "N" + "DHW"[5 - x.dim() :]
        steps = ov.preprocess.PrePostProcessor(model)
        for port in [steps.input(), *(steps.output(i) for i in range(len(model.outputs)))]:
            port.tensor().set_layout(ov.Layout(axes + "C"))
            port.model().set_layout(ov.Layout("NC" + axes[1:]))
        model, x = steps.build(), x.movedim(1, -1)
    config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    request, data = core.compile_model(model, "CPU", config).create_infer_request(), as_numpy(x)
    return lambda: request.infer([data], share_inputs=True, share_outputs=True)[0]


def run_xla(case, x, y, layout, mode, threads):
    import jax
    import jax.numpy as jnp
    import numpy as np

    op, args = case["op"], case["args"]
    if args.get("return_indices"):
        raise Unsupported
    kernel, stride, pad = window(case)
    place = (lambda v, one: (one, *v, one)) if layout == "last" else (lambda v, one: (one, one, *v))
    after = [
        max(p, (m - 1) * s + k - n - p)
        for n, m, k, s, p in zip(x.shape[2:], y.shape[2:], kernel, stride, pad, strict=False)
    ]
    geometry = place(kernel, 1), place(stride, 1), place(list(zip(pad, after, strict=False)), (0, 0))
    jax.config.update("jax_enable_x64", case.get("dtype") == "float64")
    total = lambda t: jax.lax.reduce_window(t, 0.0, jax.lax.add, *geometry)

    def pool(t):
        if "max" in op:
            lowest = np.array(-np.inf if x.is_floating_point() else 0, t.dtype)
            return jax.lax.reduce_window(t, lowest, jax.lax.max, *geometry)
        if op.startswith("lp"):
            return total(jnp.abs(t) ** args["norm_type"]) ** (1 / args["norm_type"])
        if op.startswith("adaptive"):
            return t.mean([axis for axis, k in enumerate(place([2] * len(kernel), 1)) if k == 2], keepdims=True)
        if args.get("count_include_pad", True):
            return total(t) / math.prod(kernel)
        return total(t) / total(jnp.ones(place(case["shape"][2:], 1), t.dtype))

    stored = lambda t: jnp.asarray(as_numpy(t.movedim(1, -1) if layout == "last" else t))
    data = stored(x)
    if mode == "fwd":
        forward = jax.jit(pool)
        return lambda: forward(data).block_until_ready()

    def both(t, upstream):
        out, pull = jax.vjp(pool, t)
        return pull(upstream)[0], out

    step, upstream = jax.jit(both), stored(upstream_gradient(y))
    return lambda: jax.block_until_ready(step(data, upstream))


def run_opencv(case, x, y, layout, mode, threads):
    import cv2
    import numpy as np

    kernel, stride, pad = window(case)
    same_size = stride == [1, 1] and [k // 2 for k in kernel] == pad and case["args"].get("count_include_pad", True)
    if mode == "train" or layout == "last" or not same_size or case["shape"][0] * case["shape"][1] > 128:
        raise Unsupported
    cv2.setNumThreads(threads)
    planes = as_numpy(x).reshape(-1, *x.shape[2:])
    out, box = np.empty_like(planes), np.ones(kernel, np.uint8)

    def run():
        for plane, target in zip(planes, out, strict=False):
            if "max" in case["op"]:
                cv2.dilate(plane, box, target)
            else:
                cv2.boxFilter(plane, -1, kernel[::-1], target, borderType=cv2.BORDER_CONSTANT)
        return out

    return run


def litert_model(operator, options, arrays):
    """The bytes of a model of one operator, whose input and output are like two arrays. A mean is over axes 1 and 2."""
    import flatbuffers
    import numpy as np
    from ai_edge_litert import schema_py_generated as schema

    model, graph, node, code = schema.ModelT(), schema.SubGraphT(), schema.OperatorT(), schema.OperatorCodeT()
    axes = np.array([1, 2], np.int32)
    model.version, model.subgraphs, model.operatorCodes = 3, [graph], [code]
    model.buffers = [schema.BufferT(), schema.BufferT()]
    model.buffers[1].data = axes.view(np.uint8)
    graph.tensors, graph.inputs, graph.outputs, graph.operators = [], [0], [1], [node]
    for array in (*arrays, axes):
        graph.tensors.append(tensor := schema.TensorT())
        tensor.shape, tensor.buffer = list(array.shape), int(array is axes)
        tensor.type = getattr(schema.TensorType, array.dtype.name.upper())
        if array.dtype == np.uint8:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale, tensor.quantization.zeroPoint = [1.0], [0]
    code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, operator)
    kind = "ReducerOptions" if operator == "MEAN" else "Pool2DOptions"
    node.inputs, node.outputs = [0, 2] if operator == "MEAN" else [0], [1]
    node.builtinOptionsType, node.builtinOptions = getattr(schema.BuiltinOptions, kind), getattr(schema, f"{kind}T")()
    vars(node.builtinOptions).update(options)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def run_xnnpack(case, x, y, layout, mode, threads):
    """LiteRT hands the call to XNNPACK. Its padding may lie a cell later, so only the shape is checked."""
    operator = {"max_pool2d": "MAX_POOL_2D", "avg_pool2d": "AVERAGE_POOL_2D", "adaptive_avg_pool2d": "MEAN"}
    is_taken = case["op"] in operator and case.get("dtype", "float32") in ("float32", "uint8")
    is_inference = (layout, mode) == ("last", "fwd") and not case["args"].get("return_indices")
    if not (is_taken and is_inference and importlib.util.find_spec("ai_edge_litert")):
        raise Unsupported
    from ai_edge_litert.interpreter import Interpreter

    (height, width), (down, across), pad = window(case)
    # Padding 0 is "same", and 1 is "valid".
    sizes = {
        "filterHeight": height,
        "filterWidth": width,
        "strideH": down,
        "strideW": across,
        "padding": int(not any(pad)),
    }
    cells, want = (as_numpy(own.movedim(1, -1)) for own in (x, y))
    model = litert_model(operator[case["op"]], {"keepDims": True} if "adaptive" in case["op"] else sizes, (cells, want))
    interpreter = Interpreter(model_content=model, num_threads=threads)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, cells)
    interpreter.invoke()
    if interpreter.get_tensor(1).shape != want.shape:
        raise Unsupported
    return interpreter.invoke
