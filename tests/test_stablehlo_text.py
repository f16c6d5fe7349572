"""What StableHLO allows and this JAX never emits, written as text and checked against XLA."""

import jax
import numpy as np
import pytest
from jaxlib.mlir.dialects import stablehlo
from oracle import assert_within, normal

import opweave
from opweave.frontends.stablehlo.attributes import Tables

X, ROW, BYTES = normal(2, 3, 4), normal(3), np.int8([100, 90, 120, -7])
ELEMENTS = {"float32": "f32", "int8": "i8", "int32": "i32"}
NEWEST = stablehlo.get_current_version()
NORM = "epsilon = 0.01 : f32, feature_index = 1 : i64"
WINDOW = "window_dimensions = array<i64: 2>"


def tensor(array):
    return f"tensor<{''.join(f'{size}x' for size in array.shape)}{ELEMENTS[array.dtype.name]}>"


def body(operation, element, result=None):
    scalar, given = f"tensor<{element}>", f"tensor<{result or element}>"
    signature = f"({scalar}, {scalar}) -> {given}" if result else scalar
    return f"""{{^bb0(%a: {scalar}, %b: {scalar}):
      %c = stablehlo.{operation} %a, %b : {signature}
      stablehlo.return %c : {given}}}"""


def module(name, inputs, results, attributes="", *bodies):
    """One operation, whose results have the types of `results`."""
    names, given = [f"%in{at}" for at in range(len(inputs))], ", ".join(map(tensor, results))
    parameters = ", ".join(f"{each}: {tensor(array)}" for each, array in zip(names, inputs))
    return f"""func.func @main({parameters}) -> ({given}) {{
      %out:{len(results)} = "stablehlo.{name}"({", ".join(names)}) {f"({', '.join(bodies)})" if bodies else ""}
        {{{attributes}}} : ({", ".join(map(tensor, inputs))}) -> ({given})
      return {", ".join(f"%out#{at}" for at in range(len(results)))} : {given}
    }}"""


def loaded(text, provider, version=NEWEST):
    return opweave.load(stablehlo.serialize_portable_artifact_str(text, version), [provider])


def in_xla(text, inputs):
    device = jax.devices()[0]
    return list(map(np.asarray, device.client.compile_and_load(text, [device]).execute(jax.device_put(inputs))))


CASES = {
    "batch_norm_inference": ([X, ROW, -ROW, ROW * 2, ROW * ROW], [X], NORM),
    "batch_norm_training": ([X, ROW, ROW * 2], [X, ROW, ROW], NORM),
    "batch_norm_grad": ([X, ROW, ROW * 2, ROW * ROW, X * X], [X, ROW, ROW], NORM),
    "map": ([X, X * X], [X], "dimensions = array<i64: 0, 1, 2>", body("subtract", "f32")),
}


@pytest.mark.parametrize("version", ["0.9.0", NEWEST], ids=["oldest", "newest"])
@pytest.mark.parametrize("name", CASES)
def test_an_operation_gives_what_xla_does(name, version, provider):
    text, inputs = module(name, *CASES[name]), CASES[name][0]
    for got, expected in zip(loaded(text, provider, version).run(inputs).values(), in_xla(text, inputs), strict=True):
        assert_within(got, expected)


SCATTER = "inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1"
WIDER = {
    "reduce": ([BYTES, np.int8(0)], 303, "dimensions = array<i64: 0>"),
    "reduce_window": ([BYTES, np.int8(0)], [190, 210, 113], WINDOW),
    "scatter": (
        [BYTES, np.int32([0, 0, 1, 3]), BYTES],
        [290, 210, 120, -14],
        f"scatter_dimension_numbers = #stablehlo.scatter<{SCATTER}>",
    ),
    "select_and_scatter": ([BYTES, BYTES[:3], np.int8(0)], [100, 0, 210, 0], WINDOW, body("compare GE,", "i8", "i1")),
}


@pytest.mark.parametrize("name", WIDER)
def test_a_body_may_compute_in_a_wider_type(name, provider):
    """The sums are the specification's, and do not fit in the inputs' type."""
    inputs, sums, *settings = WIDER[name]
    model = loaded(module(name, inputs, [np.int32(sums)], *settings, body("add", "i32")), provider)
    assert_within(*model.run(inputs).values(), np.array(sums, np.int32))


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("all_to_all", "concat_dimension = 0, split_count = 1, split_dimension = 1"),
        ("all_gather", "all_gather_dim = 1"),
        ("collective_broadcast", "channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>"),
    ],
)
def test_a_collective_runs_only_on_one_device(name, attributes):
    def among(groups):
        return loaded(module(name, [X], [X], f"{attributes}, replica_groups = {groups}"), "reference")

    assert_within(*among("dense<0> : tensor<1x1xi64>").run([X]).values(), X)
    with pytest.raises(opweave.UnsupportedError, match="several devices"):
        among("dense<[[0], [1]]> : tensor<2x1xi64>")


def test_the_calls_of_earlier_jax(provider):
    sharded = module("custom_call", [X], [X], 'call_target_name = "xla.sdy.FuncResultSharding"')
    assert_within(*loaded(sharded, provider).run([X]).values(), X)
    [empty] = loaded(module("custom_call", [], [X], 'call_target_name = "AllocateBuffer"'), provider).run([]).values()
    assert (empty.shape, empty.dtype) == (X.shape, X.dtype)


def test_normal_numbers_have_their_mean_and_deviation(provider):
    inputs = [np.float32(5), np.float32(2), np.int32([4000])]
    text = module("rng", inputs, [normal(4000)], "rng_distribution = #stablehlo<rng_distribution NORMAL>")
    [drawn] = loaded(text, provider).run(inputs).values()
    assert drawn.shape == (4000,)
    np.testing.assert_allclose([drawn.mean(), drawn.std()], [5, 2], atol=0.3)


def test_every_call_of_a_function_counts_before_it_is_translated():
    kind = "(tensor<f32>) -> tensor<f32>"
    functions = [
        f"""func.func @f{at}(%x: tensor<f32>) -> tensor<f32> {{
          %y = call @f{at + 1}(%x) : {kind}
          %z = call @f{at + 1}(%y) : {kind}
          return %z : tensor<f32>
        }}"""
        for at in range(50)
    ]
    last = "func.func @f50(%x: tensor<f32>) -> tensor<f32> { return %x : tensor<f32> }"
    with pytest.raises(opweave.UnsupportedError, match=r"every call of a function counted.*Limits\(nodes"):
        loaded("\n".join([*functions, last]).replace("@f0(", "@main("), "reference")


def doubled(item, times):
    """What arrays of attributes decode to when each holds the one before it twice."""
    return doubled((item, item), times - 1) if times else item


REVERSAL = module("reverse", [X], [X], "dimensions = array<i64: 1>")
ROUNDING = module("reduce_precision", [X], [X], "exponent_bits = 5 : i32, mantissa_bits = 10 : i32")
DAMAGE = {
    "one_axis_stands_for_many": (REVERSAL, np.ndarray, np.broadcast_to(0, 2**29), "dimensions is missing, or is of"),
    "axes_that_are_no_numbers": (REVERSAL, np.ndarray, (None,), "dimensions is missing, or is of"),
    "axes_that_double": (REVERSAL, np.ndarray, doubled(0, 60), "dimensions is missing, or is of"),
    "a_name_that_doubles": (REVERSAL, str, doubled(0, 60), 'needs the function "main"'),
    "a_negative_precision": (ROUNDING, int, -(2**35), "must be at least 1 and 0"),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_attributes_that_no_tool_would_write(name, monkeypatch):
    (text, kind, wrong, message), decode = DAMAGE[name], Tables.attribute
    monkeypatch.setattr(Tables, "attribute", lambda *at: wrong if type(found := decode(*at)) is kind else found)
    with pytest.raises(opweave.InvalidModelError, match=message):
        loaded(text, "reference")


@pytest.mark.parametrize(
    ("attribute", "message"),
    [
        (f"dense<1> : tensor<{'1x' * 70}i8>", "70 axes"),
        (f"dense<> : tensor<0x{2**62}x{2**62}xi8>", "has 0 bytes"),
    ],
    ids=["axes", "sizes"],
)
def test_a_stored_tensor_that_no_array_can_be(attribute, message):
    text = module("custom_call", [X], [X], f'call_target_name = "Sharding", mhlo.attributes = {{a = {attribute}}}')
    with pytest.raises(opweave.InvalidModelError, match=message):
        loaded(text, "reference")
