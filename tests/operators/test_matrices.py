import numpy as np
from oracle import Case, normal
from single_node import table_tests

from opweave.errors import InvalidModelError

CASES = [
    Case("one", "Det", [normal(4, 4)], opset=11, on_host=True),
    Case("batch", "Det", [normal(2, 1, 3, 3)], opset=22, on_host=True),
    Case("scalars", "Det", [normal(3, 1, 1)], on_host=True),
]

SPECIFIED = [
    (Case("half", "Det", [np.float16([[1, 2], [3, 4]])], on_host=True), np.array(-2, np.float16)),
    (Case("singular", "Det", [np.float64([[[1, 2], [2, 4]]])], on_host=True), np.float64([0])),
    (Case("nan", "Det", [np.float32([[np.nan, 2], [2, 4]])], on_host=True), np.array(np.nan, np.float32)),
    (Case("empty_matrices", "Det", [normal(2, 0, 0)], on_host=True), np.float32([1, 1])),
    (Case("empty_batch", "Det", [normal(0, 2, 2)], on_host=True), np.float32([])),
]

ERRORS = [
    (Case("vector", "Det", [normal(3)]), InvalidModelError, "at least 2 axes"),
    (Case("oblong", "Det", [normal(3, 2)]), InvalidModelError, "last two sizes must be equal"),
]

TestTables = table_tests(cases=CASES, specified=SPECIFIED, errors=ERRORS, also_open=True)
