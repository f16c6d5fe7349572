"""Damaged and unsupported TFLite files. Run it with a first and a last seed for a longer sweep of mutations."""

import functools
import sys
import warnings

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from litert import Builder, T, out, run_litert, stored
from oracle import assert_within, normal
from tflite_graphs import F32, call_once, i32, if_, op, repeat
from tflite_samples import convolution, counter, dense, sparse_dense

import opweave
from opweave import InvalidModelError, Limits, OpweaveError, OutOfMemoryError, UnsupportedError


def branches():
    builder, kinds = Builder(), [out(F32, shape=(2,))]
    ways = lambda x: [op(builder, "NEG", x)], lambda x: [x]
    builder.graph.outputs = if_(builder, np.array([True]), [normal(2)], kinds, kinds, *ways)
    return builder


def loop():
    builder, kinds = Builder(), [out(F32, shape=(2,))]
    builder.graph.outputs = repeat(
        builder, np.array(2, np.int32), [normal(2)], kinds, lambda x: [op(builder, "NEG", x)]
    )
    return builder


def words():
    builder = Builder()
    builder.graph.outputs = [op(builder, "GATHER", stored(np.array([b"a", b"bc"], object)), i32(1), dtype=object)]
    return builder


def custom(name="MatMul"):
    builder = Builder()
    builder.graph.outputs = builder.operator(name, [normal(2, 2)] * 2, [out(F32)], {"transpose_a": True, "T": [1, 2]})
    return builder


def tensor(at):
    return lambda builder: builder.model.subgraphs[0].tensors[at]


def encoding(at):
    return lambda builder: tensor(at)(builder).quantization


def operator(builder):
    return builder.model.subgraphs[0].operators[0]


def options(builder):
    return operator(builder).builtinOptions


def signature(builder):
    return builder.model.signatureDefs[0]


# A model, a part of it, a field of that part and its new value, and what the error must say.
DAMAGE = [
    (dense, operator, "inputs", [0, 9], r"subgraph 0: operator 0 \(FULLY_CONNECTED\): it refers to tensor 9"),
    (dense, operator, "inputs", [0, 3], r'"t3" \(TFLite FULLY_CONNECTED\):\n.*"t3" is read, but is neither'),
    (dense, operator, "inputs", [0], r"FULLY_CONNECTED\):\n  input 1 \(weights\) is required"),
    (dense, operator, "opcodeIndex", 5, "operator 0: it refers to operator code 5, but there are only 1"),
    (dense, options, "fusedActivationFunction", 9, "fused_activation_function is 9"),
    (dense, lambda builder: builder.graph, "outputs", [-1], "subgraph 0: it refers to tensor -1"),
    (dense, lambda builder: builder.model, "subgraphs", [], "it has no subgraph"),
    (dense, tensor(1), "buffer", 7, 'tensor "t1": it refers to buffer 7, but there are only 3'),
    (dense, tensor(1), "shape", [30, 4], r'tensor "t1": its 48 bytes are too few for a float32\[30, 4\]'),
    (dense, tensor(1), "type", 99, "99 is not the number of a tensor type"),
    (dense, tensor(3), "type", schema.TensorType.INT32, 'its output "t3" is int32'),
    (dense, lambda builder: builder.model.buffers[1], "offset", 1 << 40, 'tensor "t1": it is damaged or truncated'),
    (convolution, encoding(1), "scale", [0.1] * 3, 'tensor "t1": it has 3 scales but 2 zero points'),
    (convolution, encoding(1), "quantizedDimension", 0, "it has 2 scales for axis 0"),
    (convolution, encoding(1), "quantizedDimension", 1, r"DEPTHWISE_CONV_2D\):\n.*axis 1, but need axis 3"),
    (convolution, encoding(0), "scale", [-1.0], 'tensor "t0": a scale is -1.0'),
    (convolution, encoding(0), "zeroPoint", [200], "a zero point is 200, which int8 cannot hold"),
    (convolution, tensor(3), "quantization", None, "its inputs are quantised, but its int8 output is not"),
    (branches, options, "thenSubgraphIndex", 8, r"TFLite IF\):\n  it refers to subgraph 8"),
    (branches, options, "elseSubgraphIndex", 0, r"TFLite IF\):\n  subgraph 0 calls itself"),
    (counter, options, "initSubgraphIndex", 0, r"TFLite CALL_ONCE\):\n  subgraph 0 calls itself"),
    (counter, signature, "subgraphIndex", 3, 'signature "add": it refers to subgraph 3'),
    (sparse_dense, tensor(1), "shape", [9, 4], "its sparse levels give axis 0 size 4"),
    (sparse_dense, tensor(1), "shape", [4, 2], "its sparse indices do not fit its shape"),
    (sparse_dense, tensor(1), "shape", [4, 1 << 30], "take at most 2 GiB"),
]


@pytest.mark.parametrize(("model", "part", "field", "value", "message"), DAMAGE, ids=[row[-1] for row in DAMAGE])
def test_damage_is_named(model, part, field, value, message, tmp_path):
    builder = model()
    setattr(part(builder), field, value)
    (tmp_path / "bad.tflite").write_bytes(builder.finish())
    with pytest.raises(InvalidModelError, match=rf"(?s)^bad\.tflite.*{message}"):
        opweave.load(tmp_path / "bad.tflite", ["reference"])


def test_truncation_and_a_wild_offset():
    model = dense().finish()
    for damaged in (*(model[:size] for size in range(8, len(model) - 16, 8)), b"\xff\xff\xff\x7f" + model[4:]):
        with pytest.raises(InvalidModelError, match=r"^the model in memory: .*damaged or truncated"):
            opweave.load(damaged)


def test_a_signature_must_feed_its_subgraph():
    builder = counter()
    signature(builder).inputs = []
    with pytest.raises(InvalidModelError, match=r"^the model in memory: a signature must name each input"):
        opweave.load(builder.finish(), signature="add")


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("edgetpu-custom-op", "by the Edge TPU compiler"),
        ("ethos-u", "for Ethos-U"),
        ("FlexTensorArrayV3", "TFLITE_BUILTINS"),
        ("Homemade", "opweave ops --format tflite"),
    ],
)
def test_unsupported_operators_come_with_advice(name, advice):
    builder = custom(name)
    tensor(2)(builder).type = schema.TensorType.VARIANT
    with pytest.raises(UnsupportedError, match=f'(?s)^the model in memory.*custom {name}, in node "t2".*{advice}'):
        opweave.load(builder.finish())


def test_an_unsupported_operator_in_an_initialiser():
    builder = dense()
    call_once(builder, lambda: builder.operator("Homemade", [], []))
    with pytest.raises(UnsupportedError, match="custom Homemade"):
        opweave.load(builder.finish())


@pytest.mark.parametrize("at", [0, 1, 3])
def test_an_unsupported_tensor_is_named(at):
    builder = dense()
    tensor(at)(builder).type = schema.TensorType.VARIANT
    with pytest.raises(UnsupportedError, match=f'tensor "t{at}": the tensor type variant'):
        opweave.load(builder.finish())


def repeated(part, count):
    """It is written once, and so many offsets lead to it."""
    part.Pack = functools.cache(part.Pack)
    return [part] * count


def many_subgraphs_of_many_tensors(builder):
    builder.graph.tensors += repeated(builder.graph.tensors[0], 10_000)
    builder.model.subgraphs = repeated(builder.graph, 10_000)


def many_operators_of_many_inputs(builder):
    operator(builder).inputs = [0] * 20_000
    builder.graph.operators = repeated(operator(builder), 20_000)


def many_tensors_of_a_long_name(builder):
    tensor(0)(builder).name = "x" * 20_000
    builder.graph.tensors += repeated(builder.graph.tensors[0], 20_000)


@pytest.mark.parametrize(
    "inflate", [many_subgraphs_of_many_tensors, many_operators_of_many_inputs, many_tensors_of_a_long_name]
)
def test_a_file_cannot_describe_far_more_than_its_size(inflate):
    inflate(builder := dense())
    with pytest.raises(InvalidModelError, match="its parts overlap"):
        opweave.load(builder.finish())


def test_tensors_may_share_a_buffer():
    builder, texts = Builder(), np.array([b"%d" % at for at in range(10_000)], object)
    builder.graph.outputs = [op(builder, "GATHER", stored(texts), i32(77), dtype=object)]
    builder.graph.tensors += [tensor(0)(builder)] * 500
    assert opweave.load(builder.finish(), ["reference"]).run([])["t2"].tolist() == [b"77"]


def test_options_whose_vectors_share_their_items():
    vector = flexbuffers.Type.Pack(flexbuffers.Type.VECTOR, flexbuffers.BitWidth.W8)
    levels = bytes([2, 0, 0, 0, 0]) + bytes([2, 5, 6, vector, vector]) * 60  # Each holds the one before it twice.
    builder = custom()
    operator(builder).customOptions = list(levels + bytes([4, vector, 1]))
    with pytest.raises(InvalidModelError, match=r"(?s)custom MatMul.*its parts overlap"):
        opweave.load(builder.finish())


def test_a_builtin_operator_ignores_custom_options():
    builder = dense()
    [expected] = run_litert(builder.finish(), [builder.feeds])[0]
    operator(builder).customOptions = list(flexbuffers.Dumps({"fused_activation_function": ["RELU"]}))
    assert_within(*opweave.load(builder.finish(), ["reference"]).run(builder.feeds).values(), expected)


def test_every_call_of_a_subgraph_counts_before_it_is_read():
    builder, kind = Builder(), out(F32)

    def calls(index, count):
        call = "CallOptions", {"subgraph": index}
        return lambda x: [functools.reduce(lambda y, _: op(builder, "CALL", y, options=call), range(count), x)]

    leaf = builder.nested(lambda x: [functools.reduce(lambda y, _: op(builder, "NEG", y), range(200), x)], kind)
    builder.graph.outputs = calls(builder.nested(calls(leaf, 100), kind), 100)(builder.tensor(normal(2)))
    with pytest.raises(UnsupportedError, match=r"every call of a subgraph counted.*Limits\(nodes"):
        opweave.load(builder.finish(), limits=Limits(nodes=2000))


def test_variables_and_sparse_constants_count_together():
    limits, variables, sparse = Limits(memory_bytes=1 << 20), Builder(), sparse_dense()
    states = [variables.tensor(T(dtype=F32, shape=(1 << 16,), variable=True)) for _ in range(5)]
    variables.graph.outputs = [op(variables, "RANK", each, dtype=np.int32) for each in states]
    tensor(1)(sparse).shape = [4, 1 << 14]
    sparse.graph.tensors += [tensor(1)(sparse)] * 4
    for builder in (variables, sparse):
        with pytest.raises(OutOfMemoryError, match=r"1,310,720 bytes.*memory_bytes"):
            opweave.load(builder.finish(), limits=limits)


def test_an_lstm_whose_fed_weights_have_too_many_rows():
    builder, cells = Builder(), 1 << 29
    shapes = [(cells, 1)] * 4 + [(cells, cells)] * 4
    x, weights = builder.tensor(normal(1, 1)), [builder.tensor(out(np.int8, 0.5, shape=each)) for each in shapes]
    biases, states = ([builder.tensor(out(F32, shape=(cells,))) for _ in range(count)] for count in (4, 2))
    builder.graph.inputs += weights + biases + states
    inputs = [x, *weights, None, None, None, *biases, None, None, *states]
    with pytest.raises(InvalidModelError, match=r"(?s)TFLite LSTM.*at most 2 GiB"):
        opweave.load(builder.finish(builder.operator("LSTM", inputs, [out(F32)])))


def test_random_numbers_of_too_many_axes():
    builder = Builder()
    with pytest.raises(InvalidModelError, match="4,000 axes, but may have at most 32 axes"):
        opweave.load(builder.finish([op(builder, "RANDOM_UNIFORM", np.ones(4000, np.int32))]))


SAMPLES = [dense, convolution, counter, sparse_dense, branches, loop, words, custom]


def try_mutation(builder, model, seed, provider="reference"):
    """A changed file may work or be refused. One with a loop may rightly never end, so it is only loaded."""
    random, damaged = np.random.default_rng(seed), bytearray(model)
    for at in random.integers(len(model), size=random.integers(1, 4)):
        damaged[at] = random.choice([0, 1, 2, 127, 128, 255, random.integers(256), (damaged[at] + 4) % 256])
    try:
        with warnings.catch_warnings(action="ignore"):
            loaded = opweave.load(bytes(damaged), [provider])
            if all(code.builtinCode != schema.BuiltinOperator.WHILE for code in builder.model.operatorCodes):
                loaded.run(builder.feeds)
                loaded.run(builder.feeds, signature="scaled")
    except OpweaveError:
        pass


@pytest.mark.parametrize("sample", SAMPLES)
def test_mutated_files_raise_only_our_errors(sample):
    builder = sample()
    model = builder.finish()
    for seed in range(100):
        try_mutation(builder, model, seed)


if __name__ == "__main__":
    for each in (sample() for sample in SAMPLES):
        for number in range(int(sys.argv[1]), int(sys.argv[2])):
            try_mutation(each, each.finish(), number)
