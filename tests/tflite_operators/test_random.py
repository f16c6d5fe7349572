import numpy as np
from litert import Case, out, table_tests
from litert_samples import i32, scalar
from oracle import normal

import opweave

SEEDS, FLOAT = ("RandomOptions", {"seed": 42, "seed2": -7}), [out(np.float32)]
CASES = [
    Case("seeded", "RANDOM_UNIFORM", [i32(2, 3)], SEEDS, FLOAT, runs=3),
    Case("fed", "RANDOM_UNIFORM", [np.int32([5])], ("RandomOptions", {"seed2": 1}), FLOAT, runs=2),
    Case("seeded", "RANDOM_STANDARD_NORMAL", [i32(3, 3)], SEEDS, FLOAT, runs=3),
    Case("seeded", "MULTINOMIAL", [normal(2, 6), scalar(5)], SEEDS, [out(np.int64)], runs=3),
    Case("not_finite", "MULTINOMIAL", [np.float32([[0, np.inf, 1, np.nan]]), np.int32(9)], SEEDS, [out(np.int32)]),
]
TestTables = table_tests(CASES)


def test_without_seeds_each_load_differs(provider):
    model, _ = Case("unseeded", "RANDOM_UNIFORM", [i32(8)], ("RandomOptions", {}), FLOAT).build()
    [first], [second] = (opweave.load(model, [provider]).run([]).values() for _ in range(2))
    assert not np.array_equal(first, second)
