import numpy as np
from oracle import Case, Stored, ints, normal
from single_node import table_tests

from opweave.errors import InvalidInputError, InvalidModelError

BLOCK = normal(2, 3, 4)
ROWS = np.int64([[1, -1], [0, 2], [1, 2]])  # The first and the last are one place.

CASES = [
    Case("matrix", "Gather", [BLOCK, ROWS], {"axis": -2}),
    Case("scalar", "Gather", [BLOCK, Stored(np.int32(-1))], {"axis": 2}),
    Case("nothing", "Gather", [BLOCK, ints()]),
    Case("smaller", "GatherElements", [normal(4, 3), ROWS.astype(np.int32)], {"axis": -1}),
    Case("slices", "GatherND", [BLOCK, ROWS]),
    Case("one_element", "GatherND", [BLOCK, ints(1, -2, 3)]),
    Case("batches", "GatherND", [BLOCK, ints(2, 0, -1, 1).reshape(2, 2, 1)], {"batch_dims": 1}),
    Case("slices", "ScatterND", [BLOCK, ROWS[:2], normal(2, 4)]),
    Case("nothing", "ScatterND", [BLOCK, ROWS[:0], normal(0, 4)]),
    *(Case(how, "ScatterND", [BLOCK, ROWS, normal(3, 4)], {"reduction": how}) for how in ("add", "mul", "max", "min")),
    Case("repeats", "ScatterElements", [normal(3, 4), ROWS, normal(3, 2)], {"reduction": "add"}),
    Case(
        "bool", "ScatterElements", [np.array([False, True]), ints(0, 1), np.array([True, False])], {"reduction": "add"}
    ),
    Case("columns", "Scatter", [normal(4, 3), ROWS, normal(3, 2)], {"axis": 1}, opset=10),
]

# ONNX Runtime lacks these or departs from the specification, which gives the results.
SPECIFIED = [
    (
        Case(
            "mean",
            "ScatterElements",
            [np.int8([127, -1, 5]), ints(0, 0, 1), np.int8([127, 126, -2])],
            {"reduction": "mean"},
            opset=29,
        ),
        np.int8([126, -2, 5]),
    ),
    (
        Case("no_coordinates", "ScatterND", [normal(3), np.zeros((1, 0), np.int64), normal(1, 3)], opset=29),
        normal(1, 3)[0],
    ),
]

ERRORS = [
    *(
        (Case("stored_index", op, [normal(3), Stored(ints(3))]), InvalidModelError, "index 3 is out of range")
        for op in ("Gather", "GatherElements", "GatherND")
    ),
    (Case("range", "GatherND", [BLOCK, ints(0, 3)]), InvalidInputError, "index 3 is out of range"),
    (Case("coordinates", "GatherND", [normal(3), ROWS]), InvalidModelError, "has 2 coordinates"),
    (Case("rank", "GatherElements", [BLOCK, ROWS]), InvalidModelError, "as many axes as the data"),
    (Case("updates", "ScatterND", [BLOCK, ROWS, normal(3, 5)]), InvalidModelError, "updates have shape"),
]


TestTables = table_tests(cases=CASES, specified=SPECIFIED, errors=ERRORS)
