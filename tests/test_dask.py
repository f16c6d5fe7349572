import os
import signal
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, futures_of
from networks import encoder_feeds, encoder_layer
from onnx.helper import make_node
from oracle import assert_close, declare, make_model, normal, run_onnxruntime

import opweave
from opweave.dask import map_batches

WEIGHTS = normal(3, 2)


def linear(batch="n", provider="reference"):
    nodes = [
        make_node("MatMul", ["x", "w"], ["scores"]),
        make_node("ArgMax", ["scores"], ["label"], axis=1, keepdims=0),
    ]
    source = make_model(nodes, [declare("x", "f", [batch, 3])], ["scores", "label"], {"w": WEIGHTS})
    return opweave.load(source, [provider])


@pytest.mark.parametrize("batch", ["n", 4])
def test_rows_keep_their_order_however_they_are_cut(batch):
    x = normal(23, 3)
    results = map_batches(linear(batch), da.from_array(x, ((9, 0, 13, 1), (2, 1))), batch_size=5)
    assert (results["scores"].shape, results["label"].dtype) == ((23, 2), np.int64)
    scores, label = dask.compute(results["scores"], results["label"])
    assert_close(scores, x @ WEIGHTS)
    assert label.tolist() == (x @ WEIGHTS).argmax(1).tolist()


def test_several_inputs_and_an_inner_tensor():
    feeds, model = encoder_feeds(7, 5), opweave.load(encoder_layer(), ["reference"])
    data = {"mask": da.from_array(feeds["mask"], 2), "ids": da.from_array(feeds["ids"], 3)}
    assert_close(map_batches(model, data).compute(), run_onnxruntime(encoder_layer(), feeds)[0])
    assert map_batches(model, data, outputs=["scores"]).compute().shape == (7, 3, 5, 5)


def test_a_frame_is_one_matrix_and_keeps_its_index():
    frame = pd.DataFrame(normal(9, 3, dtype=float), columns=list("xyz"), index=range(10, 19))
    rows = dd.from_pandas(frame, npartitions=3).map_partitions(lambda part: part[part.index > 13])
    found = map_batches(linear(), rows).compute()
    assert (list(found.columns), list(found.index)) == (["scores_0", "scores_1", "label"], [14, 15, 16, 17, 18])
    assert_close(found[["scores_0", "scores_1"]].to_numpy(), np.float32(frame[4:]) @ WEIGHTS)


def test_cells_may_hold_arrays():
    rows = normal(4, 3)
    found = map_batches(linear(), pd.DataFrame({"X": list(rows), "other": 0}), outputs=["scores"]).compute()
    assert_close(found.to_numpy(), rows @ WEIGHTS)
    source = make_model([make_node("Neg", ["x"], ["y"])], [declare("x", "f", ["n", 1, 3])], ["y"])
    cells = map_batches(opweave.load(source, ["reference"]), dd.from_array(rows, 2)).compute()["y"]
    assert_close(np.stack(cells), -rows[:, None])


def test_a_frames_columns_go_to_inputs_by_name():
    nodes = [make_node("Sub", ["a", "b"], ["gap"]), make_node("StringConcat", ["word", "word"], ["twice"])]
    inputs = [declare("a", "i4", ["n", 1]), declare("b", "i4", ["n", 1]), declare("word", object, ["n"])]
    model = opweave.load(make_model(nodes, inputs, ["gap", "twice"]))
    frame = pd.DataFrame({"B": [1, 2], "word": ["x", "yz"], "other": [0.5, 0], "a": [10, 30]})
    found = map_batches(model, dd.from_pandas(frame, npartitions=2)).compute()
    assert found.to_dict("list") == {"gap": [9, 28], "twice": ["xx", "yzyz"]}
    with pytest.raises(opweave.InvalidInputError, match='has no column "b"'):
        map_batches(model, frame.drop(columns="B"))
    with pytest.raises(opweave.InvalidInputError, match='2 columns that are called "b"'):
        map_batches(model, frame.assign(**{"B ": 0}))
    with pytest.raises(opweave.InvalidInputError, match="some values are not int32"):
        map_batches(model, frame.assign(a=1.5)).compute()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (da.zeros((4, 3)), "has dtype float64"),
        (da.zeros((4, 2), dtype="f"), "axis 1 must be 3"),
        ({"y": da.zeros((4, 3), dtype="f")}, 'has no input "y"'),
        (da.zeros((4, 3), dtype="f")[da.ones(4, dtype=bool)], "compute_chunk_sizes"),
        (pd.DataFrame({"a": [1.0], "b": [2.0]}), "takes 3 columns, but the data frame has 2"),
    ],
    ids=range(5),
)
def test_unsuitable_data_is_refused_at_once(data, message):
    with pytest.raises(opweave.InvalidInputError, match=message):
        map_batches(linear(), data)


def test_a_fixed_batch_that_is_larger_than_the_memory():
    inputs = [declare("x", "f", [2**31 - 1, 1000])]
    model = opweave.load(make_model([make_node("Neg", ["x"], ["y"])], inputs, ["y"]), ["reference"])
    with pytest.raises(opweave.OutOfMemoryError, match="takes batches of 2,147,483,647 rows"):
        map_batches(model, da.ones((2, 1000), dtype="f")).compute(scheduler="synchronous")


def test_results_that_do_not_follow_rows_are_refused():
    total = make_model([make_node("ReduceSum", ["x"], ["y"])], [declare("x", "f", ["n"])], ["y"])
    with pytest.raises(opweave.InvalidInputError, match="does not have a row for each"):
        map_batches(opweave.load(total), da.ones(4, dtype="f")).compute()
    running = make_model([make_node("Add", ["x", "s"], ["y"])], [declare(x, "f", ["n"]) for x in "xs"], ["y"])
    with pytest.raises(opweave.UnsupportedError, match="a run changes its state"):
        map_batches(opweave.load(running, carry={"y": "s"}), [da.ones(4, dtype="f")] * 2, outputs=["y"]).compute()


def test_workers_compile_once_and_lose_no_rows_when_one_is_killed(tmp_path):
    x, gate = normal(40, 3), tmp_path / "open"

    def held_back(block):
        """Each worker does a few blocks, and then waits."""
        (tmp_path / f"{os.getpid()} {block.sum()}").touch()
        while len(list(tmp_path.glob(f"{os.getpid()} *"))) > 6 and not gate.exists():
            time.sleep(0.01)
        return block

    def threads_of_models():
        return [model._threads for model, _ in opweave.dask.jobs._opened.values()]

    settings = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster, Client(cluster) as client:
        model, rows = linear(provider="cpu"), da.from_array(x, (2, 3))
        scores = map_batches(model, rows.map_blocks(held_back, meta=x[:0]), outputs=["scores"]).persist()
        deadline, done = time.monotonic() + 60, []
        while not done and time.monotonic() < deadline:
            done = [each for each in futures_of(scores) if each.done()]
            time.sleep(0.01)
        [holder] = client.who_has(done[:1])[done[0].key]
        assert client.run(threads_of_models)[holder] == [1]
        os.kill(client.run(os.getpid)[holder], signal.SIGKILL)
        gate.touch()
        assert_close(scores.compute(), x @ WEIGHTS)
