"""What a TFLite or Circle file can hold besides operators."""

import io
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tflite_schema
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from flatbuffers import flexbuffers
from litert import Builder, T, assert_matches_litert, assert_runs_give, integers, out, run_litert, stored
from oracle import assert_close, normal
from tflite_graphs import F32, assign, f32, handle, initialised, op
from tflite_samples import convolution, counter, dense, sign, sparse_dense

import opweave
from opweave import InvalidInputError, UnsupportedError

ONES = np.ones(2, F32)


def test_the_table_of_codes_is_up_to_date():
    assert json.loads(tflite_schema.TABLE.read_bytes()) == tflite_schema.derive()


def test_signatures_share_variables_as_in_litert(provider):
    model = counter().finish()
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    loaded = opweave.load(model, [provider])
    for key in ("add", "scaled", "add", "add", "scaled"):
        feeds = {"x": normal(2)}
        expected, got = interpreter.get_signature_runner(key)(**feeds), loaded.run(feeds, signature=key)
        assert got.keys() == expected.keys()
        for name in got:
            assert_close(got[name], expected[name])


def test_a_signature_names_and_orders_inputs_and_outputs():
    model = counter().finish()
    loaded = opweave.load(model, signature="add")
    assert [spec.name for spec in loaded.inputs] == ["x"]
    assert [spec.name for spec in loaded.outputs] == list(loaded.run([ONES])) == ["x", "before"]
    assert loaded.run({"x": ONES}, ["x"])["x"].tolist() == [3, 4]  # The output, though an input has its name.
    assert [spec.name for spec in opweave.load(model).inputs] == ["step"]
    with pytest.raises(InvalidInputError, match=r'no signature "ad".*Did you mean "add"'):
        loaded.run([ONES], signature="ad")


def test_the_only_signature_sees_what_the_first_subgraph_writes():
    builder = counter()
    del builder.model.signatureDefs[0]
    loaded = opweave.load(builder.finish())
    loaded.run([ONES])
    assert loaded.run([ONES], signature="scaled")["product"].tolist() == [2, 3]


def test_reset_state():
    loaded = opweave.load(counter().finish(), signature="add")
    first = loaded.run([ONES])["x"]
    assert loaded.run([ONES], signature="scaled")["product"].tolist() == first.tolist() == [2, 3]
    first[:] = 0
    assert loaded.run([ONES])["before"].tolist() == [2, 3]
    loaded.reset_state()
    assert loaded.run([ONES], signature="scaled")["product"].tolist() == [1, 2]


def test_concurrent_runs_lose_no_update():
    loaded = opweave.load(counter().finish(), signature="add")
    with ThreadPoolExecutor(4) as pool:
        seen = list(pool.map(lambda _: loaded.run([ONES])["before"][0], range(200)))
    assert sorted(seen) == list(range(1, 201))


@pytest.mark.parametrize("is_deferred", [False, True])
def test_a_failed_run_changes_no_variable(is_deferred, provider):
    builder = Builder()
    variable = initialised(builder, "runs", stored(F32([0, 0])))
    runs = op(builder, "ADD", op(builder, "READ_VARIABLE", variable, shape=(2,)), f32(1))
    assign(builder, variable, runs)
    choice = np.int32([0])
    result = op(builder, "SUM", runs, choice) if is_deferred else op(builder, "GATHER", runs, choice)
    loaded = opweave.load(builder.finish([result, runs]), [provider])
    with pytest.raises(opweave.OpweaveError):
        loaded.run([np.int32([9])])
    assert list(loaded.run([choice]).values())[1].tolist() == [1, 1]


def test_asking_for_an_inner_tensor_still_updates_variables():
    builder = counter()
    loaded = opweave.load(builder.finish())
    assert [loaded.run([ONES], ["old"])["old"].tolist() for _ in range(2)] == [[1, 2], [2, 3]]


def test_a_variable_with_no_initialiser_keeps_what_was_written():
    builder = Builder()
    x = builder.tensor(ONES)
    assign(builder, handle(builder, "kept"), x)
    builder.graph.outputs = [x]
    builder.subgraph()
    builder.graph.outputs = [op(builder, "READ_VARIABLE", handle(builder, "kept"), shape=(2,))]
    sign(builder, "read", {}, {"kept": builder.graph.outputs[0]})
    loaded = opweave.load(builder.finish())
    loaded.run([ONES])
    assert loaded.run({}, signature="read")["kept"].tolist() == [1, 1]


@pytest.mark.parametrize("name", ["", "same", "same (1)"])
def test_tensors_may_share_a_name_and_outputs_a_tensor(name):
    builder = Builder()
    a, b, constant = builder.tensor(normal(2)), builder.tensor(ONES), builder.tensor(stored(normal(3)))
    difference = op(builder, "SUB", op(builder, "NEG", a), b)
    for tensor in builder.graph.tensors:
        tensor.name = name and "same"
    builder.graph.tensors[0].name = name
    assert_matches_litert(builder.finish([difference, a, difference, constant]), builder.feeds)


def test_new_sizes_compile_nothing(compilations):
    builder = dense()
    builder.graph.tensors[0].shapeSignature = [-1, 4]
    model, runs = builder.finish(), [[normal(rows, 4)] for rows in (2, 1, 7)]
    loaded = opweave.load(model)
    compilations.clear()
    assert loaded.inputs[0].shape == (None, 4)
    for feeds, [expected] in zip(runs, run_litert(model, runs)):
        assert_close(*loaded.run(feeds).values(), expected)
    assert not compilations


def test_unknown_rank():
    builder = Builder()
    unknown, scalar = builder.tensor(np.array(F32(0))), builder.tensor(np.array(F32(0)))
    builder.graph.tensors[scalar].hasRank = True
    model = builder.finish([op(builder, "ADD", unknown, scalar)])
    assert [spec.shape for spec in opweave.load(model).inputs] == [None, ()]
    assert_matches_litert(model, *([x, np.array(F32(2))] for x in (normal(2, 3), normal(4))), strict=False)


@pytest.mark.parametrize("block", [None, (1, 2), (2, 2)])
@pytest.mark.parametrize("index_type", ["Int32Vector", "Uint16Vector", "Uint8Vector"])
def test_sparse_weights(block, index_type):
    builder = sparse_dense(block, index_type)
    assert_matches_litert(builder.finish(), builder.feeds)


def test_sparse_weights_that_are_all_zero():
    builder = sparse_dense(weights=np.zeros((4, 4), F32))
    assert_runs_give(builder.finish(), [builder.feeds], [[np.zeros((2, 4), F32)]])


def test_float16_weights():
    builder = Builder()
    weights = op(builder, "DEQUANTIZE", stored(normal(3, 4, dtype=np.float16)), shape=(3, 4))
    assert_matches_litert(builder.finish([op(builder, "FULLY_CONNECTED", normal(2, 4), weights, None)]), builder.feeds)


@pytest.mark.parametrize("start", [1024, 1027])
def test_data_and_options_after_the_flatbuffer(start):
    builder, x, weights = Builder(), normal(2, 4), normal(3, 4)
    results, options = (
        builder.operator("MatMul", [x, stored(weights)], [out(F32)]),
        flexbuffers.Dumps({"transpose_b": True}),
    )
    builder.model.buffers[1] = schema.BufferT(offset=start, size=weights.nbytes)
    [operator] = builder.graph.operators
    operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize = start + weights.nbytes, len(options)
    assert_runs_give(builder.finish(results).ljust(start) + weights.tobytes() + options, [[x]], [[x @ weights.T]])


def test_many_buffers_with_one_offset():
    builder, x, weights, count = Builder(), normal(9000), normal(9000), 40
    total = x
    for _ in range(count):
        total = op(builder, "MAXIMUM", total, stored(weights), shape=x.shape)
    builder.model.buffers[1:] = [schema.BufferT(offset=1 << 14, size=weights.nbytes) for _ in range(count)]
    assert_runs_give(builder.finish([total]).ljust(1 << 14) + weights.tobytes(), [[x]], [[np.maximum(x, weights)]])


def test_a_zip_of_metadata_may_follow(tmp_path):
    builder = dense()
    packed = io.BytesIO(model := builder.finish())
    with zipfile.ZipFile(packed, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    (tmp_path / "model.bin").write_bytes(packed.getvalue())
    assert_runs_give(tmp_path / "model.bin", [builder.feeds], run_litert(model, [builder.feeds]))


@pytest.mark.parametrize(("identifier", "version"), [(b"TFL3", 3), (b"CIR0", 0)])
def test_old_files_have_only_the_one_byte_code(identifier, version):
    builder = dense()
    expected = run_litert(builder.finish(), [builder.feeds])
    builder.identifier, builder.model.version = identifier, version
    builder.model.operatorCodes[0].builtinCode = 0
    assert_runs_give(builder.finish(), [builder.feeds], expected)


@pytest.mark.parametrize(("old", "new"), [(-6, 0), (-6, 250), (127, -6), (0, -6)])
def test_circle_codes_as_each_writer_stores_them(old, new):
    builder = Builder()
    result = op(builder, "RMS_NORM", F32([[2, -2]]), stored(F32([3])), options=("RmsNormOptions", {}))
    builder.model.operatorCodes = [schema.OperatorCodeT(old, builtinCode=new)]
    assert_runs_give(builder.finish([result]), [builder.feeds], [[F32([[3, -3]])]])


def test_a_bias_may_name_the_axis_of_its_weights():
    builder = convolution()
    expected = run_litert(builder.finish(), [builder.feeds])
    builder.graph.tensors[2].quantization.quantizedDimension = 3
    assert_runs_give(builder.finish(), [builder.feeds], expected)


def channels_first(builder, monkeypatch):
    """Early Circle has its data_format where TFLite has this field."""
    monkeypatch.setattr(schema, "SubGraphAddDebugMetadataIndex", lambda writer, _: writer.PrependInt8Slot(5, 1, 0))
    builder.identifier = b"CIR0"
    return builder.finish()


def test_channels_first_is_refused_only_where_it_matters(monkeypatch):
    builder = dense()
    expected = run_litert(builder.finish(), [builder.feeds])
    assert_runs_give(channels_first(builder, monkeypatch), [builder.feeds], expected)
    with pytest.raises(UnsupportedError, match=r"Circle DEPTHWISE_CONV_2D\):\n.*CHANNELS_FIRST"):
        opweave.load(channels_first(convolution(), monkeypatch))


@pytest.mark.parametrize("convert", [list, lambda words: np.array(words, object)])
def test_strings_keep_every_byte(convert):
    words, builder = [b"end\0\0", b"\xff\xfe", b"", b"\0"], Builder()
    order, array = stored(np.int32([3, 2, 1, 0])), np.array(words, object)
    model = builder.finish([op(builder, "GATHER", each, order, dtype=object) for each in (array, stored(array))])
    assert [each.tolist() for each in opweave.load(model).run([convert(words)]).values()] == [words[::-1]] * 2


def test_an_unused_tensor_may_be_of_any_type():
    builder = dense()
    builder.graph.tensors[builder.tensor(out(F32))].type = schema.TensorType.VARIANT
    assert_runs_give(builder.finish(), [builder.feeds], run_litert(dense().finish(), [builder.feeds]))


def test_a_variable_tensor_may_be_an_output():
    builder = Builder()
    state = builder.tensor(T(integers(2), 0.5, 7, variable=True), "state")
    assert opweave.load(builder.finish([state])).run({})["state"].tolist() == [7, 7]
