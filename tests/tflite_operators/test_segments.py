import numpy as np
from litert import Case, T, out, stored, table_tests
from litert_samples import SORTABLE, at_each, like, scalar, spanning, unary
from oracle import normal

from opweave import InvalidInputError, InvalidModelError

X, FLOAT, INDICES = normal(3, 4), out(np.float32), out(np.int32)


def top_k(kind):
    return Case(kind, "TOPK_V2", [spanning(kind, 2, 5), scalar(3)], None, [like(spanning(kind)), INDICES])


def unique(kind, index_type=np.int32):
    x = spanning(kind, 3)
    repeated = T(x.data[[2, 0, 2, 1, 0]], x.scale, x.zero_point)
    options = "UniqueOptions", {"idx_out_type": index_type}
    return Case(f"{kind}_{index_type.__name__}", "UNIQUE", [repeated], options, [like(x), out(index_type)])


def bucketize(kind, boundaries=(0.0, 2.0, 2.0, 3.5, 8.0)):
    options = "BucketizeOptions", {"boundaries": list(boundaries)}
    return Case(kind, "BUCKETIZE", [np.array([[-1, 0, 2], [3, 8, 99]], kind)], options, [INDICES])


def unsorted(name):
    return unary(f"UNSORTED_SEGMENT_{name}", "float32 int32", (2, 2, 3), np.int32([[2, -1], [0, 2]]), np.int32(4))


def window(kind, function=4, taps=(2, 2)):
    settings = [stored(np.int64(each)) for each in (taps, (1, 2), (1, 2))]
    options = "ReduceWindowOptions", {"reduce_function": function}
    return Case(
        f"{kind}_{function}_{taps[0]}x{taps[1]}",
        "REDUCE_WINDOW",
        [spanning(kind, 3, 5), spanning(kind), *settings],
        options,
    )


CASES = [
    *at_each(SORTABLE, top_k),
    Case("ties", "TOPK_V2", [np.float32([1, 3, 1, 3, 1]), np.int16(4)], None, [FLOAT, out(np.int16)]),
    *at_each(SORTABLE, unique),
    unique("float32", np.int64),
    *at_each("float32 float64 int32 int64", bucketize),
    *unary("SEGMENT_SUM", "float32 int32", (4, 2), np.int32([0, 0, 1, 2])),
    *(case for name in ("SUM", "PROD", "MAX", "MIN") for case in unsorted(name)),
    *at_each(f"{SORTABLE} float64 bool", window),
    *(window("float32", function) for function in (1, 2, 3, 5, 6)),
    window("float32", 1, (5, 1)),
]
ERRORS = [
    (Case("large", "TOPK_V2", [X, np.int32(5)], None, [FLOAT, INDICES]), InvalidInputError, "k is 5"),
    (bucketize("float32", (2.0, 1.0)), InvalidModelError, "rising order"),
    (Case("negative", "SEGMENT_SUM", [X, np.int32([-1, 0, 0])]), InvalidInputError, "may not be negative"),
    (Case("beyond", "UNSORTED_SEGMENT_SUM", [X, np.int32([0, 2, 1]), scalar(2)]), InvalidInputError, "only 2 segments"),
    (window("float32", 0), InvalidModelError, "from 1 to 6"),
]
TestTables = table_tests(CASES, errors=ERRORS)
