"""IRelNet in LiteRT, ONNX Runtime and OpenVINO, on one thread, with batch normalisation folded."""

import contextlib
import io

import numpy as np
import onnxruntime
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from onnx import TensorProto, helper, numpy_helper
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from pulseid.learn.irelnet_quantize import folded
from tests.benchmarks.dense_peers import onnx_precisions, openvino


def embedding_peers(network, images):
    """Name -> function from one image to its (side, side, channels) embedding.

    `images` calibrate the 8-bit forms.
    """
    peers = {
        "LiteRT fp32": litert(network.embedding),
        "LiteRT int8": litert(network.embedding, images[..., None]),
    }
    for kind, model in _onnx_models(network, images).items():
        peers[f"ONNX Runtime {kind}"] = _onnxruntime(model)
        peers[f"OpenVINO {kind}"] = _openvino(model, "f32")
        if kind == "fp32" and "BF16" in openvino.Core().get_property("CPU", _CAPABILITIES):
            peers["OpenVINO bf16"] = _openvino(model, "bf16")
    return peers


_CAPABILITIES = "OPTIMIZATION_CAPABILITIES"


def litert(model, samples=None):
    shape = (1, *model.input_shape[1:])
    function = tf.function(lambda x: model(x, training=False), autograph=False)
    frozen = convert_variables_to_constants_v2(function.get_concrete_function(tf.TensorSpec(shape)))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([frozen])
    if samples is not None:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([each[None]] for each in samples)
    with contextlib.redirect_stdout(io.StringIO()):
        content = converter.convert()
    try:
        interpreter = Interpreter(model_content=content, num_threads=1)
        interpreter.allocate_tensors()
    except RuntimeError:  # XNNPACK refuses some 8-bit graphs, which the built-in kernels run.
        built_in = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        interpreter = Interpreter(
            model_content=content, num_threads=1, experimental_op_resolver_type=built_in
        )
        interpreter.allocate_tensors()
    source = interpreter.get_input_details()[0]["index"]
    sink = interpreter.get_output_details()[0]["index"]

    def call(x):
        interpreter.set_tensor(source, x.reshape(shape))
        interpreter.invoke()
        return interpreter.get_tensor(sink)[0]

    return call


def _onnx_models(network, images):
    nodes, constants = [], [numpy_helper.from_array(np.array([1]), "channels")]
    weights = network.to_part().tensors

    def op(kind, *inputs, **attributes):
        nodes.append(helper.make_node(kind, inputs, [f"v{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def conv(x, name):
        kernel, bias = folded(weights, name)
        names = f"w{len(nodes)}", f"b{len(nodes)}"
        for values, each in zip((kernel.transpose(3, 2, 0, 1), bias), names, strict=True):
            constants.append(numpy_helper.from_array(values.astype(np.float32), each))
        return op("Conv", x, *names, pads=[len(kernel) // 2] * 4)

    skip = op("Relu", conv("image", "stem"))
    for name in (f"block{block}_" for block in range(network.shape.blocks)):
        x = conv(skip, name + "first")
        pools = op("GlobalAveragePool", x), op("GlobalMaxPool", x)
        gates = [conv(op("Relu", conv(pool, name + "squeeze")), name + "excite") for pool in pools]
        x = op("Mul", x, op("Sigmoid", op("Add", *gates)))
        maps = op("Concat", op("ReduceMax", x, "channels"), op("ReduceMean", x, "channels"), axis=1)
        x = op("Add", op("Mul", x, op("Sigmoid", conv(maps, name + "spatial"))), skip)
        x = op("Relu", conv(x, name + "second"))
        skip = op("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2])
    shape = network.shape
    graph = helper.make_graph(
        nodes,
        "embedding",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 1, *images.shape[1:]])],
        [
            helper.make_tensor_value_info(
                skip, TensorProto.FLOAT, [1, shape.channels, shape.side, shape.side]
            )
        ],
        constants,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    return onnx_precisions(model, [{"image": image[None, None]} for image in images])


def _onnxruntime(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda image: session.run(None, {"image": image[None, None]})[0][0].transpose(1, 2, 0)


def _openvino(model, precision):
    core = openvino.Core()
    settings = {"INFERENCE_NUM_THREADS": 1, "NUM_STREAMS": 1, "INFERENCE_PRECISION_HINT": precision}
    request = core.compile_model(core.read_model(model), "CPU", settings).create_infer_request()

    def call(image):
        outputs = request.infer(image[None, None], share_inputs=True, share_outputs=True)
        return outputs[0][0].transpose(1, 2, 0)

    return call
