import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node
from oracle import Case, Stored, assert_close, declare, make_model
from single_node import table_tests

import opweave
from opweave.errors import InvalidInputError


def mel_inputs(bands, length, rate, lowest, highest):
    return [*map(np.array, (bands, length, rate)), np.array(lowest, np.float32), np.array(highest, np.float32)]


CASES = [
    Case("periodic", "HannWindow", [np.array(9)]),
    Case("symmetric", "HannWindow", [Stored(np.array(8, np.int32))], {"periodic": 0}),
    Case("empty", "HannWindow", [np.array(0)]),
    Case("symmetric", "HammingWindow", [np.array(7)], {"periodic": 0}),
    Case("one_element", "HammingWindow", [np.array(1)]),
    Case("periodic", "BlackmanWindow", [np.array(400)]),
    Case("integers", "BlackmanWindow", [np.array(8)], {"output_datatype": TensorProto.INT32}),
    Case("speech", "MelWeightMatrix", mel_inputs(80, 400, 16000, 0, 8000)),
    Case("more_bands_than_bins", "MelWeightMatrix", mel_inputs(20, 15, 8000, 300, 3400)),
    Case("stored", "MelWeightMatrix", [Stored(x) for x in mel_inputs(40, 512, 22050, 125, 7600)]),
]


TestTables = table_tests(cases=CASES)


@pytest.mark.parametrize(
    ("attributes", "expected"), [({}, np.hamming(6)), ({"alpha": 0.5, "beta": 0.5}, np.hanning(6))]
)
def test_hamming_coefficients_are_attributes_from_opset_29(attributes, expected, provider):
    node = make_node("HammingWindow", ["size"], ["y"], periodic=0, **attributes)
    model = make_model([node], [declare("size", np.int64, [])], ["y"], opset=29)
    assert_close(opweave.load(model, providers=[provider]).run([np.array(6)])["y"], expected.astype(np.float32))


@pytest.mark.parametrize("edges", [(-1, 100), (200, 100), (0, 8000)])
def test_mel_edges_out_of_range(edges, provider):
    feeds = mel_inputs(4, 16, 8000, *edges)
    inputs = [declare(f"x{at}", x.dtype, []) for at, x in enumerate(feeds)]
    model = make_model([make_node("MelWeightMatrix", [each.name for each in inputs], ["y"])], inputs, ["y"])
    with pytest.raises(InvalidInputError, match="the edges are out of range"):
        opweave.load(model, providers=[provider]).run(feeds)
