import numpy as np
from litert import Case, T, integers, out, stored, table_tests
from litert_samples import FIXED_WIDTH, at_each, like, spanning
from ml_dtypes import int2, int4
from oracle import normal

from opweave import InvalidInputError, InvalidModelError

IDS, SCALES = np.int32([3, 0, 3, 1]), np.float32([0.5, 0.1, 2, 0.03])


def lookup(name, table, result, ids=IDS):
    return Case(name, "EMBEDDING_LOOKUP", [ids, table], outputs=[result])


def bags(name, indices, shape, combiner, ids=IDS):
    inputs = [ids, np.int32(indices), np.int32(shape), np.float32([1, 2, 0.5, 4]), stored(normal(4, 2, 3))]
    options = "EmbeddingLookupSparseOptions", {"combiner": combiner}
    return Case(name, "EMBEDDING_LOOKUP_SPARSE", inputs, options, [out(np.float32)])


PLACES = [[0, 0], [0, 1], [2, 0], [3, 4]]
CASES = [
    *at_each(f"{FIXED_WIDTH} complex128", lambda kind: lookup(kind, spanning(kind, 4, 2, 3), like(spanning(kind)))),
    *(
        lookup(f"{np.dtype(dtype).name}_rows", stored(integers(4, 2, 4, dtype=dtype), SCALES), out(np.float32))
        for dtype in (np.int8, np.uint8, int4, int2)
    ),
    lookup("int8_to_float16", stored(integers(4, 3), 0.1), out(np.float16)),
    lookup(
        "blocks",
        T(integers(4, 8, dtype=int4), normal(4, 2, dtype=np.float16), stored=True, block_size=4),
        out(np.float32),
    ),
    lookup("no_ids", normal(4, 3), out(np.float32), IDS[:0]),
    bags("sum", PLACES, [4, 5], 0),
    bags("mean", PLACES, [5, 5], 1),
    bags("root", [[0, 0, 0], [0, 0, 1], [1, 0, 0], [1, 2, 0]], [2, 3, 2], 2),
    bags("one_bag", [[0], [1], [2], [5]], [6], 1),
]
ERRORS = [
    (lookup("negative", normal(4, 3), out(np.float32), -IDS), InvalidInputError, "an id is -3, but it must be from 0"),
    (lookup("vector", normal(4), out(np.float32)), InvalidModelError, "at least 2 axes"),
    (bags("place", PLACES, [3, 5], 0), InvalidInputError, "an index is 3, but it must be from 0 to 2"),
    (bags("combiner", PLACES, [4, 5], 3), InvalidModelError, "combiner is 3"),
]
TestTables = table_tests(cases=CASES, errors=ERRORS)
