"""The public interface."""

import multiprocessing
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from networks import encoder_feeds, encoder_layer, residual_network
from onnx import TensorProto
from onnx.helper import make_function, make_node, make_opsetid
from oracle import assert_close, assert_matches_onnxruntime, declare, make_model, normal, run_onnxruntime

import opweave
from opweave.frontends import files
from opweave.providers.cpu.machine.arena import Arena
from opweave.providers.cpu.machine.pool import shared_pool


def sum_model(a=("n",), b=("n",)):
    return make_model([make_node("Add", ["a", "b"], ["y"])], [declare("a", "f", a), declare("b", "f", b)], ["y"])


def test_inputs_and_outputs_are_described():
    model = opweave.load(encoder_layer())
    assert model.inputs[0] == opweave.TensorSpec("ids", np.dtype("int64"), ("batch", "length"))
    assert model.outputs == [opweave.TensorSpec("hidden", np.dtype("float32"), ("batch", "length", 36))]


def test_a_new_batch_size_or_length_compiles_nothing(compilations):
    model = opweave.load(encoder_layer())
    for shape in [(1, 1), (2, 30), (0, 4), (5, 3)]:
        assert model.run(encoder_feeds(*shape))["hidden"].shape == (*shape, 36)
    assert len(compilations) == 1


def test_shapes_pins_open_dims():
    model = opweave.load(encoder_layer(), shapes={"ids": [2, None], "mask": (2, None)})
    assert model.outputs[0].shape == (2, "length", 36)
    with pytest.raises(opweave.InvalidInputError, match=r"axis 0 must be 2, as in \[2, length\]"):
        model.run(encoder_feeds(3, 4))


def test_dims_that_share_a_name_may_still_differ(provider):
    assert_matches_onnxruntime(sum_model(), {"a": normal(1), "b": normal(5)}, provider=provider)


def test_inner_tensors_need_only_their_own_inputs():
    ids = encoder_feeds(2, 3)["ids"]
    results = opweave.load(encoder_layer()).run({"ids": ids}, outputs=["sizes", "table", "x"])
    assert list(results) == ["sizes", "table", "x"] and results["sizes"].tolist() == [2, 3]
    np.testing.assert_array_equal(results["x"], normal(50, 36)[ids])


def test_feeds_in_any_form_give_the_same_answer():
    model, x = opweave.load(sum_model()), np.arange(4, dtype=np.float32)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1)
    for form in (x.repeat(2)[::2], x.astype(">f4"), unaligned, [0, 1, 2, 3]):
        assert model.run([form, x])["y"].tolist() == [0, 2, 4, 6]


@pytest.mark.parametrize("length", [3, 100_000])
def test_results_belong_to_the_caller(provider, length):
    nodes = [make_node("Neg", ["x"], ["y"]), make_node("Identity", ["y"], ["z"]), make_node("Identity", ["c"], ["k"])]
    source = make_model(nodes, [declare("x", "f", ["n"])], ["x", "y", "z", "k"], {"c": normal(2)})
    model, x = opweave.load(source, providers=[provider]), normal(length)
    arrays = [x, *model.run([x]).values(), *model.run([x]).values(), *model.run([x]).values()]
    assert all(array.flags.writeable for array in arrays)
    assert not any(np.shares_memory(a, b) for at, a in enumerate(arrays) for b in arrays[:at])


def test_a_feed_may_replace_an_initialiser_that_is_an_input():
    source = onnx.load_from_string(sum_model())
    source.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([10]), "b"))
    model = opweave.load(source.SerializeToString())
    assert [spec.name for spec in model.inputs] == ["a"]
    assert model.run({"a": [1]})["y"] == 11 and model.run({"a": [1], "b": [2]})["y"] == 3


def test_local_functions_are_inlined():
    leaky = make_node("LeakyRelu", ["in"], ["out"])
    leaky.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    function = make_function("local", "Leak", ["in"], ["out"], [leaky], [make_opsetid("", 21)], ["slope"])
    node = make_node("Leak", ["x"], ["y"], domain="local", slope=0.25)
    options = {"functions": [function], "opset_imports": [make_opsetid("local", 1)]}
    assert_matches_onnxruntime(make_model([node], [declare("x", "f", [9])], ["y"], **options), {"x": normal(9)})


def test_explain_names_each_node_and_the_reason_for_a_fallback():
    nodes = [make_node("Neg", ["x"], ["n"], name="flip\x1b"), make_node("Det", ["n"], ["y"])]
    source = make_model(nodes, [declare("x", "f", [2, 2])], ["y"])
    with pytest.warns(RuntimeWarning, match="1 node cannot run on cpu"):
        explanation = opweave.load(source).explain()
    assert [(node.name, node.op, node.provider, node.reason) for node in explanation.nodes] == [
        ("flip\x1b", "Neg", "cpu", ""),
        ("y", "Det", "reference", "cpu: no Determinant kernel"),
    ]
    assert "flip\\x1b  Neg  cpu" in str(explanation)
    with pytest.raises(opweave.UnsupportedError, match=r'(?s)strict=True.*node "y".*no Determinant kernel'):
        opweave.load(source, strict=True)


def test_a_closed_model_says_so():
    with opweave.load(sum_model()) as model:
        model.run([normal(2), normal(2)])
    with pytest.raises(opweave.OpweaveError, match="has been closed"):
        model.run([normal(2), normal(2)])


def test_many_threads_share_a_model_and_get_the_same_bits_as_one():
    images = [normal(1 + at % 2, 3, 40 + 9 * at, 50) for at in range(6)]
    alone, shared = (opweave.load(residual_network(), threads=threads) for threads in (1, 4))
    expected = [alone.run([image])["logits"] for image in images]
    with ThreadPoolExecutor(6) as pool:
        for at, got in enumerate(pool.map(lambda image: shared.run([image])["logits"], images * 50)):
            np.testing.assert_array_equal(got, expected[at % 6])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_run_the_model():
    model, image = opweave.load(residual_network(), threads=2), normal(2, 3, 90, 90)
    expected = model.run([image])["logits"]

    def in_child():
        np.testing.assert_array_equal(model.run([image])["logits"], expected)
        assert "opweave-1" in [thread.name for thread in threading.enumerate()]

    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_workers_do_a_share_of_the_work():
    model, image = opweave.load(residual_network(), threads=2), normal(8, 3, 200, 200)
    for _ in range(200):
        model.run([image])
        if shared_pool().tasks_done(thread=1):
            break
    assert shared_pool().tasks_done(thread=1)


def test_a_model_runs_alone_when_no_thread_can_be_started(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert_matches_onnxruntime(residual_network(), {"image": normal(4, 3, 90, 90)}, threads=9)


def test_results_that_change_size_leave_the_arena_in_place(monkeypatch):
    model = opweave.load(encoder_layer())
    model.run(encoder_feeds(40, 40))
    monkeypatch.setattr(Arena, "consolidate", lambda arena: pytest.fail("the arena was made anew"))
    for batch in (2, 40, 3, 40):
        model.run(encoder_feeds(batch, 40))


def test_outputs_in_another_order_compile_nothing(compilations):
    nodes = [make_node("Neg", ["x"], ["a"]), make_node("Abs", ["x"], ["b"])]
    model = opweave.load(make_model(nodes, [declare("x", "f", [])], ["a", "b"]))
    assert list(model.run([3], ["b", "a"]).items()) == [("b", 3), ("a", -3)]
    assert len(compilations) == 1


def save_with_external_data(folder):
    path = folder / "model.onnx"
    onnx.save(onnx.load_from_string(residual_network()), path, save_as_external_data=True, location="weights.bin")
    return path


def test_external_data_behind_links_as_in_a_hugging_face_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAP_FROM_BYTES", 1)
    (tmp_path / "snapshot").mkdir()
    save_with_external_data(tmp_path)
    for number, name in enumerate(("model.onnx", "weights.bin")):
        (tmp_path / "snapshot" / name).symlink_to((tmp_path / name).rename(tmp_path / f"blob{number}"))
    feeds = {"image": normal(1, 3, 20, 20)}
    model = opweave.load(tmp_path / "snapshot" / "model.onnx")
    (tmp_path / "blob1").write_bytes(b"overwritten")
    assert_close(model.run(feeds)["logits"], run_onnxruntime(residual_network(), feeds)[0])
    with pytest.raises(opweave.InvalidModelError, match=r"weights\.bin was overwritten"):
        model.run(feeds, outputs=["stem"])


def test_a_hugging_face_cache_may_share_blobs_among_repositories(tmp_path):
    repository = tmp_path / "models--someone--network"
    for folder in (snapshot := repository / "snapshots/abc/onnx", repository / "blobs", tmp_path / "blobs/77"):
        folder.mkdir(parents=True)
    save_with_external_data(snapshot)
    (snapshot / "model.onnx").rename(repository / "blobs/1")
    (snapshot / "weights.bin").rename(tmp_path / "blobs/77/7")
    (repository / "blobs/2").symlink_to("../../blobs/77/7")
    (snapshot / "model.onnx").symlink_to("../../../blobs/1")
    (snapshot / "weights.bin").symlink_to("../../../blobs/2")
    assert opweave.load(snapshot / "model.onnx").outputs[0].name == "logits"


@pytest.mark.parametrize("name", ["weights.bin", "variables", "variables/variables.index"])
def test_a_link_cannot_lead_out_of_the_models_folder(name, tmp_path):
    source = folder = shutil.copytree(Path(__file__).parents[1] / "examples/digits/digits_savedmodel", tmp_path / "in")
    source = save_with_external_data(folder) if name == "weights.bin" else source
    (folder / name).symlink_to((folder / name).rename(folder / "moved"))
    opweave.load(source)
    (folder / "moved").symlink_to((folder / "moved").rename(tmp_path / "outside"))
    with pytest.raises(opweave.InvalidModelError, match=r"leads by a link to .*outside"):
        opweave.load(source)


def test_a_pipe_among_a_models_files_is_not_waited_for(tmp_path):
    path = save_with_external_data(tmp_path)
    (tmp_path / "weights.bin").unlink()
    for name, source in (("weights.bin", path), ("saved_model.pb", tmp_path), ("own", tmp_path / "own")):
        os.mkfifo(tmp_path / name)
        with pytest.raises(opweave.InvalidModelError, match="is not an ordinary file"):
            opweave.load(source)


def test_a_model_may_come_through_a_shells_pipe():
    readable, writable = os.pipe()
    with open(readable), open(writable, "wb") as pipe:
        pipe.write(make_model([make_node("Neg", ["x"], ["y"])], [declare("x", "f", [1])], ["y"]))
        pipe.close()
        assert opweave.load(f"/dev/fd/{readable}").run([[2.0]])["y"] == -2


def test_faults_of_external_data(tmp_path):
    path = save_with_external_data(tmp_path)
    with pytest.raises(opweave.InvalidModelError, match="load the model by its path"):
        opweave.load(path.read_bytes())
    (tmp_path / "weights.bin").write_bytes(bytes(100))
    with pytest.raises(opweave.InvalidModelError, match=r'model.onnx: tensor "w0".*"weights.bin".*truncated at 100'):
        opweave.load(path)
    path.write_bytes(path.read_bytes().replace(b"weights.bin", b"../ghts.bin"))
    with pytest.raises(opweave.InvalidModelError, match="must be within the model's folder"):
        opweave.load(path)


def test_packed_external_data_needs_no_length(tmp_path):
    source = onnx.load_from_string(make_model([make_node("Cast", ["w"], ["y"], to=TensorProto.INT8)], [], ["y"]))
    weights = source.graph.initializer.add(
        name="w", dims=[4], data_type=TensorProto.INT4, data_location=TensorProto.EXTERNAL
    )
    weights.external_data.add(key="location", value="weights.bin")
    (tmp_path / "weights.bin").write_bytes(bytes([0x21, 0xF3, 0x77, 0x77]))
    onnx.save(source, tmp_path / "model.onnx")
    assert opweave.load(tmp_path / "model.onnx").run({})["y"].tolist() == [1, 2, 3, -1]


def test_a_vector_of_one_element_may_stand_for_a_scalar():
    model = opweave.load(sum_model(b=()))
    assert model.run([[1, 2], np.float32([10])])["y"].tolist() == [11, 12]
    with pytest.raises(opweave.InvalidInputError, match="must have 0 axes"):
        model.run([[1, 2], [10, 20]])
