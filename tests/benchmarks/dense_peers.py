"""A stack of dense layers in LiteRT, ONNX Runtime and OpenVINO, on one thread.

Each peer takes encoded rows in its own number type and gives the best class and its probability.
Every form that a peer offers is returned, so that the fastest can be picked by timing.
"""

import contextlib
import io
import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization

# OpenVINO reports its use over the network on import, unless this package cannot be loaded.
sys.modules["openvino_telemetry"] = None
import openvino  # noqa: E402


def peer_calls(layers, rows, samples):
    """Name -> function that classifies `rows`. `samples` calibrate the int8 forms."""
    calls = {}
    for kind, model in _onnx_models(layers, len(rows), samples).items():
        calls[f"ONNX Runtime {kind}"] = _onnxruntime(model, rows)
        calls[f"OpenVINO {kind}"] = _openvino(model, rows, "f32")
        if kind == "fp32" and "BF16" in _capabilities():
            calls["OpenVINO bf16"] = _openvino(model, rows, "bf16")
    calls["LiteRT fp32"] = _litert(layers, rows, None)
    calls["LiteRT int8"] = _litert(layers, rows, samples)
    return calls


def _onnx_models(layers, batch, samples):
    nodes, weights, x = [], [], "rows"
    for at, (kernel, bias) in enumerate(layers):
        weights += [
            numpy_helper.from_array(kernel, f"w{at}"),
            numpy_helper.from_array(bias, f"b{at}"),
        ]
        nodes.append(helper.make_node("Gemm", [x, f"w{at}", f"b{at}"], [x := f"sum{at}"]))
        if at < len(layers) - 1:
            nodes.append(helper.make_node("Relu", [x], [x := f"relu{at}"]))
    weights.append(numpy_helper.from_array(np.array([1]), "axes"))
    nodes += [
        helper.make_node("Softmax", [x], ["shares"]),
        helper.make_node("ArgMax", [x], ["best"], axis=1, keepdims=0),
        helper.make_node("ReduceMax", ["shares", "axes"], ["probability"], keepdims=0),
    ]
    graph = helper.make_graph(
        nodes,
        "rirda",
        [helper.make_tensor_value_info("rows", TensorProto.FLOAT, [batch, samples.shape[1]])],
        [
            helper.make_tensor_value_info("best", TensorProto.INT64, [batch]),
            helper.make_tensor_value_info("probability", TensorProto.FLOAT, [batch]),
        ],
        weights,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    feeds = [{"rows": each} for each in _batches(samples, batch)]
    return onnx_precisions(model, feeds, op_types_to_quantize=["Gemm", "Relu"])


def onnx_precisions(model, feeds, **options):
    """The model as it is, and in int8 with scales from `feeds`."""

    class Samples(quantization.CalibrationDataReader):
        def get_next(self):
            return feeds.pop(0) if feeds else None

    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "fp32.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, source)
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(source, target, Samples(), activation_type=unsigned, **options)
        logging.disable(logging.NOTSET)
        return {"fp32": model.SerializeToString(), "int8": target.read_bytes()}


def _batches(samples, batch):
    return samples[: min(len(samples) // batch, 200) * batch].reshape(-1, batch, samples.shape[1])


def _onnxruntime(model, rows):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    binding = session.io_binding()
    binding.bind_cpu_input("rows", rows)
    outputs = np.empty(len(rows), np.int64), np.empty(len(rows), np.float32)
    for name, out in zip(("best", "probability"), outputs, strict=True):
        binding.bind_output(name, "cpu", 0, out.dtype, out.shape, out.ctypes.data)

    def call():
        session.run_with_iobinding(binding)
        return outputs

    return call


def _capabilities():
    return openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def _openvino(model, rows, precision):
    core = openvino.Core()
    settings = {"INFERENCE_NUM_THREADS": 1, "NUM_STREAMS": 1, "INFERENCE_PRECISION_HINT": precision}
    compiled = core.compile_model(core.read_model(model), "CPU", settings)
    request = compiled.create_infer_request()
    request.set_input_tensor(openvino.Tensor(rows, shared_memory=True))
    return lambda: request.infer(share_outputs=True).to_tuple()


def _litert(layers, rows, samples):
    @tf.function(input_signature=[tf.TensorSpec(rows.shape, tf.float32)], autograph=False)
    def network(x):
        for kernel, bias in layers[:-1]:
            x = tf.nn.relu(x @ kernel + bias)
        logits = x @ layers[-1][0] + layers[-1][1]
        return tf.argmax(logits, 1, tf.int32), tf.reduce_max(tf.nn.softmax(logits), 1)

    converter = tf.lite.TFLiteConverter.from_concrete_functions([network.get_concrete_function()])
    if samples is not None:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([x] for x in _batches(samples, len(rows)))
    with contextlib.redirect_stdout(io.StringIO()):
        interpreter = Interpreter(model_content=converter.convert(), num_threads=1)
    interpreter.allocate_tensors()
    source = interpreter.get_input_details()[0]["index"]
    outputs = sorted(interpreter.get_output_details(), key=lambda out: out["dtype"] != np.int32)
    best, probability = (out["index"] for out in outputs)

    def call():
        interpreter.set_tensor(source, rows)
        interpreter.invoke()
        return interpreter.get_tensor(best), interpreter.get_tensor(probability)

    return call
