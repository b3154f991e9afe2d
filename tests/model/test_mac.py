import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from llvmlite import binding, ir

from pulseid.core.errors import ModelError
from pulseid.model import vectors
from pulseid.model.mac import Layer, multiply, padded


def reference(layer, x):
    """The layer in int64, which cannot overflow."""
    total = x.astype(np.int64) @ layer.weights.astype(np.int64) + layer.bias
    return np.clip(total >> layer.shift, 0 if layer.relu else -32768, 32767)


def apply(layer, x):
    rows, step = len(x), padded(layer.outputs)
    source = np.pad(x, ((0, 0), (0, layer.inputs % 2)), constant_values=999).astype(np.int16)
    out = np.full(rows * step + 1, 77, np.int16)
    packed = layer.pack()
    assert multiply(packed, 0, rows, source.ravel(), 0, source.shape[1], out, 0, step) == len(
        packed
    )
    assert out[-1] == 77
    written = out[:-1].reshape(rows, step)
    assert not written[:, layer.outputs :].any()
    return written[:, : layer.outputs]


def random_layer(rng, inputs, outputs, output_scale=1000, **kinds):
    weights, bias = rng.normal(size=(inputs, outputs)), rng.normal(size=outputs)
    return Layer.quantize(weights, bias, 8000, output_scale, **kinds)


@given(
    st.integers(1, 150), st.integers(1, 100), st.integers(0, 21), st.booleans(), st.integers(0, 9)
)
@example(inputs=45, outputs=100, rows=1, relu=True, seed=0)
def test_layer_is_bit_exact(inputs, outputs, rows, relu, seed):
    rng = np.random.default_rng(seed)
    layer = random_layer(rng, inputs, outputs, relu=relu)
    x = rng.integers(-32768, 32768, (rows, inputs))
    assert np.array_equal(apply(layer, x), reference(layer, x))


@pytest.mark.parametrize("signed", [True, False])
@pytest.mark.parametrize("inputs", [1, 2, 43, 2000])
def test_worst_inputs_saturate_and_never_wrap(inputs, signed):
    rng = np.random.default_rng(inputs)
    layer = random_layer(rng, inputs, 24, 1e5, relu=False, signed_input=signed)
    low = -32768 if signed else 0
    x = np.vstack([np.where(layer.weights.T > 0, *ends) for ends in ((32767, low), (low, 32767))])
    out = apply(layer, x)
    assert np.array_equal(out, reference(layer, x))
    assert (out.min(), out.max()) == (-32768, 32767)


def test_rounded_layer_follows_the_real_one():
    rng = np.random.default_rng(0)
    weights, bias = rng.normal(size=(64, 32)) * np.geomspace(1e-3, 1, 32), rng.normal(size=32)
    scales = rng.uniform(2000, 8000, 64)
    x = rng.integers(-8000, 8000, (200, 64))
    error = apply(Layer.quantize(weights, bias, scales, 500, relu=False), x) / 500
    error -= x / scales @ weights + bias
    assert np.abs(error).max() < 0.03
    assert abs(error.mean()) < 2e-4  # truncation would leave 1e-3


def test_offsets_make_a_strided_convolution():
    rng = np.random.default_rng(1)
    width, channels = 23, 4
    image = rng.integers(-3000, 3000, (3, width, channels)).astype(np.int16)
    layer = random_layer(rng, 9 * channels, 16, relu=True)
    offsets = [(y * width + x) * channels + c for y in range(3) for x in range(3) for c in (0, 2)]
    out = np.empty(11 * 16, np.int16)
    multiply(layer.pack(offsets), 0, 11, image.ravel(), 0, 2 * channels, out, 0, 16)
    windows = np.array([image[:, x : x + 3].ravel() for x in range(0, 22, 2)])
    assert np.array_equal(out.reshape(11, 16), reference(layer, windows))


def test_layer_that_could_overflow_is_refused():
    zero = np.zeros(1, np.int32)
    weights = np.array([[32767], [32767], [-32767]], np.int16)
    Layer(weights, zero, zero, relu=True, signed_input=False)
    with pytest.raises(ModelError):
        Layer(weights, zero, zero, relu=True, signed_input=True)


def tile_assembly(target, triple, cpu="", features=""):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    module = ir.Module()
    words, halves, index = vectors.I32.as_pointer(), vectors.I16.as_pointer(), vectors.I64
    kinds = (words, index, words, index, halves, index, halves, index)
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), kinds), "tile")
    builder = ir.IRBuilder(function.append_basic_block())
    vectors.emit_tile(builder, target, target.rows, target.blocks, function.args)
    builder.ret_void()
    machine = binding.Target.from_triple(triple).create_target_machine(cpu, features, opt=3)
    parsed = binding.parse_assembly(str(module))
    parsed.triple, parsed.data_layout = triple, str(machine.target_data)
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(3))
    passes.getModulePassManager().run(parsed, passes)
    return machine.emit_assembly(parsed)


@pytest.mark.parametrize(
    ("target", "machine", "instruction", "products"),
    [
        (vectors.NEON, ("aarch64-unknown-linux-gnu",), "smlal2?", 4),
        (vectors.AVX512, ("x86_64-unknown-linux-gnu", "znver4"), "vpdpwssd", 32),
        (vectors.AVX512, ("x86_64-unknown-linux-gnu", "skylake-avx512"), "vpmaddwd", 32),
        (vectors.AVX2, ("x86_64-unknown-linux-gnu", "haswell"), "vpmaddwd", 16),
        (vectors.SSE2, ("x86_64-unknown-linux-gnu", "x86-64"), "pmaddwd", 8),
    ],
)
def test_every_product_is_a_vector_multiply_accumulate(target, machine, instruction, products):
    found = re.findall(rf"\t{instruction}\t", tile_assembly(target, *machine))
    assert len(found) * products == 2 * target.rows * target.blocks * vectors.BLOCK


# Each runs the tile of another processor here. LLVM can compile any of them for any processor.
OTHER_TILE = """
import sys, pytest
from pulseid.model import vectors
if sys.argv[1] != "generic":
    vectors.compiled_target = lambda: getattr(vectors, sys.argv[1])
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", "-k", "bit_exact or worst", *sys.argv[2:]]))
"""


@pytest.mark.parametrize("tile", ["generic", "NEON", pytest.param("AVX2", marks=pytest.mark.slow)])
def test_other_processors_get_the_same_answers(tile, tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    files = [__file__]
    if tile == "generic":
        environment["NUMBA_CPU_NAME"] = "generic"
        files.append(str(Path(__file__).with_name("test_network.py")))
    command = [sys.executable, "-c", OTHER_TILE, tile, *files]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
