"""If, Loop and Scan with bodies that only move data, so that they can be restated at every dtype."""

import numpy as np
from onnx.helper import make_empty_tensor_value_info, make_node
from oracle import Case, declare, ints, make_graph, normal
from single_node import table_tests

from opweave import InvalidModelError


def copying(sources, inputs=()):
    nodes = [make_node("Identity", [name], [f"copy{at}"]) for at, name in enumerate(sources)]
    inputs = [make_empty_tensor_value_info(each) if isinstance(each, str) else each for each in inputs]
    return make_graph(nodes, inputs, [node.output[0] for node in nodes])


SWAP = copying(["go", "b", "a", "a"], [declare("i", "int64", []), declare("go", "bool", []), "a", "b"])
DELAY = {"body": copying(["item", "state"], ["state", "item"]), "num_scan_inputs": 1}
BRANCHES = {"then_branch": copying(["x1"]), "else_branch": copying(["x2"])}
BATCH = [normal(2, 3), normal(2, 4, 3)]

CASES = [
    Case("outer_values", "If", [np.array(False), normal(2), normal(2, seed=1)], BRANCHES, captured=2),
    Case("swaps", "Loop", [np.array(3), np.array(True), normal(2), normal(2, seed=1)], {"body": SWAP}, outputs=3),
    Case("delays", "Scan", [normal(3), normal(4, 3)], DELAY, outputs=2),
    Case("batch", "Scan", [None, *BATCH], DELAY, opset=8, outputs=2),
    Case("lengths", "Scan", [ints(4, 2), *BATCH], {**DELAY, "directions": [1]}, opset=8, outputs=2),
]
ERRORS = [
    (Case(name, "Scan", [normal(3), scanned], {**DELAY, **attributes}, outputs=2), InvalidModelError, message)
    for name, scanned, attributes, message in [
        ("axes", normal(4, 3), {"scan_input_axes": [0, 0]}, "there are 1 scanned inputs"),
        ("directions", normal(4, 3), {"scan_output_directions": [2]}, "each must be 0 or 1"),
        ("scalar", normal(), {}, "needs an axis"),
    ]
]
TestTables = table_tests(cases=CASES, errors=ERRORS)
