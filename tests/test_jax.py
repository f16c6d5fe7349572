"""Whole JAX programs, through `opweave.jax.jit` and from exported files."""

import functools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax
from jax.experimental import shard_alike, sparse
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec
from jaxlib.mlir.dialects import stablehlo
from oracle import assert_within, normal

import opweave
from opweave import InvalidInputError, InvalidModelError, UnsupportedError

X, W = normal(5, 4), normal(4, 3, seed=1)
IMAGES, KERNEL = normal(2, 8, 8, 3), normal(3, 3, 3, 4, seed=1)
PLACES = np.int32([4, -1, 9, 0, 4])
ONE_DEVICE = Mesh(jax.devices()[:1], ("rows",))


def assert_same(got, expected, tolerance=None):
    assert jax.tree.structure(got) == jax.tree.structure(expected)
    for result, wanted in zip(jax.tree.leaves(got), jax.tree.leaves(expected)):
        assert_within(result, np.asarray(wanted), tolerance)


def cnn_loss(kernel, images):
    features = lax.conv_general_dilated(images, kernel, (2, 2), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
    pooled = lax.reduce_window(jax.nn.relu(features), -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    return -jax.nn.log_softmax(pooled.mean((1, 2)))[:, 0].mean()


def recurrent_loss(w, x):
    return lax.scan(lambda state, row: (jnp.tanh(state + row @ w), state.sum()), jnp.zeros(3), x)[1].sum()


def collatz(n):
    step = lambda pair: (lax.cond(pair[0] % 2 == 0, lambda n: n // 2, lambda n: 3 * n + 1, pair[0]), pair[1] + 1)  # noqa: E731
    return lax.while_loop(lambda pair: pair[0] > 1, step, (n, 0))[1]


def collectives(x):
    sums = lax.psum(x, "rows") + lax.psum_scatter(x, "rows", tiled=True) + lax.all_gather(x, "rows")[0]
    return sums + lax.axis_index("rows"), lax.ppermute(x, "rows", [(0, 0)]), lax.ppermute(x, "rows", [])


def by_rows(function, mesh):
    return jax.shard_map(function, mesh=mesh, in_specs=PartitionSpec("rows"), out_specs=PartitionSpec("rows"))


PROGRAMS = {
    "shard_map": (by_rows(collectives, ONE_DEVICE), X),
    "pmap": (jax.pmap(lambda x: lax.pmean(x, "rows"), "rows"), X[:1]),
    "sharded_alike": (lambda x: shard_alike.shard_alike(x * 2, x + 1), X),
    "cnn_gradient": (jax.value_and_grad(cnn_loss, (0, 1)), KERNEL, IMAGES),
    "scan_gradient": (jax.grad(recurrent_loss), W, X),
    "batched_loops": (jax.vmap(collatz), np.int32([1, 6, 27])),
    "switch": (lambda at, x: lax.switch(at, [jnp.sin, jnp.cos, jnp.abs], x), 7, X),
    "updates": (lambda x, at: (x.at[at].add(x), x.at[at[:4]].set(0.5), x[at], x.at[at].apply(jnp.cos)), X, PLACES),
    "two_keys": (lambda x: jnp.lexsort((x[0], jnp.round(x[1]))), normal(2, 37)),
    "order": (lambda x: (jnp.argsort(x, 0), x.argmax(1), jnp.median(x), lax.top_k(x, 2), x.cumsum(1)), normal(3, 70)),
    "integers_by_zero": (lambda a, b: (lax.div(a, b), lax.rem(a, b)), np.int32([7, -(2**31), 0]), np.int32([0, -1, 0])),
    "saturation": (lambda x: (x.astype(np.int8), x.astype(np.uint32)), np.float32([np.nan, 1e20, -1e20, -3.9, 200])),
    "attention": (lambda x: jax.nn.dot_product_attention(x, x, x, is_causal=True), normal(2, 5, 2, 8)),
    "kept_alive": (lambda x: (lax.dce_sink(x * 2, prevent_mlir_dce=True), -x)[1], X),
    "packed_nibbles": (
        lambda x, y: (lax.bitcast_convert_type(x, jnp.int4), lax.bitcast_convert_type(y, np.int16)),
        np.int8([3, -77, 18]),
        np.array([[1, -8, 7, -1], [0, 2, -3, 4]], jnp.int4),
    ),
    "unused_input": (lambda x, y: x * 2, X, W),
    "branching_reduction": (
        lambda x: lax.reduce(x, -np.inf, lambda a, b: lax.cond(a > b, lambda: a, lambda: b), [1]),
        X,
    ),
    "update_through_a_vector": (lambda x, at: x.at[at].apply(lambda v: (v * jnp.arange(4.0)).sum()), X, PLACES),
    "window_with_a_start": (lambda x: lax.reduce_window(x, 1.0, lax.add, (2, 2), (1, 1), [(0, 1)] * 2, (2, 1)), X),
    "stored_bools": (lambda x: jnp.where(np.arange(20).reshape(5, 4) % 3 == 0, x, 0), X),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_what_jax_does(name, provider):
    function, *arguments = PROGRAMS[name]
    assert_same(opweave.jax.jit(function, providers=[provider], strict=True)(*arguments), jax.jit(function)(*arguments))


def test_linear_algebra():
    def function(x):
        square = x.T @ x + jnp.eye(4)
        u, s, vt = jnp.linalg.svd(x, full_matrices=False)
        factors = jnp.linalg.cholesky(square), jnp.linalg.qr(x), jnp.linalg.eigvalsh(square)
        return jnp.linalg.solve(square, x.T), jnp.linalg.slogdet(square), u * s @ vt, factors, jnp.fft.rfft(x)

    assert_same(opweave.jax.jit(function)(X), jax.jit(function)(X))


@pytest.mark.parametrize("kind", ["threefry2x32", "rbg"])
def test_random_numbers_are_those_of_jax(kind):
    def draw(key):
        first, second = jax.random.split(key)
        exact = jax.random.bits(first, (7,)), jax.random.randint(first, (2, 3), 0, 10), jax.random.uniform(second, (9,))
        return second, exact, (jax.random.normal(second, (9,)), jax.random.permutation(first, 9))

    got, expected = (jit(draw)(jax.random.key(3, impl=kind)) for jit in (opweave.jax.jit, jax.jit))
    assert got[0] == expected[0]
    assert all(map(np.array_equal, got[1], expected[1]))
    assert_same(got[2], expected[2])


def test_jit_takes_trees_and_static_arguments_and_traces_once_for_each_kind():
    traces = []

    @functools.partial(opweave.jax.jit, static_argnames="times")
    def scaled(tree, times, shift=0.0):
        traces.append(times)
        return {"sum": sum([tree["a"] + tree["b"][0]] * times) + shift, "none": None}

    for shift in (1.0, 2.0):
        assert_same(scaled({"a": X, "b": [1]}, 2, shift=shift), {"sum": (X + 1) * 2 + np.float32(shift), "none": None})
    assert_same(scaled({"a": X.astype(float), "b": [1]}, times=3), {"sum": (X + 1) * 3, "none": None})
    assert traces == [2, 3]
    with pytest.raises(InvalidInputError, match="must be hashable"):
        scaled({"a": X, "b": [1]}, [2])


def test_jit_takes_the_other_arguments_of_jax_jit():
    traces, rows = [], NamedSharding(ONE_DEVICE, PartitionSpec("rows"))

    def double(x):
        traces.append(x.shape)
        return x * 2

    jitted = opweave.jax.jit(double, static_argnums=None, static_argnames=None, in_shardings=rows, out_shardings=rows)
    for count in (1, 2):
        assert_same([jitted(X), jitted(X)], [X * 2] * 2)
        assert len(traces) == count
        jitted.clear_cache()
    assert jitted.eval_shape(X).shape == X.shape


def test_jit_is_debugged_as_jax_jit_is():
    @opweave.jax.jit
    def magnitude(*, level):
        return level if level > 0 else -level

    with pytest.raises(jax.errors.TracerBoolConversionError, match=r"function magnitude .* argument level"):
        magnitude(level=-2.0)
    with jax.disable_jit():
        assert magnitude(level=-2.0) == 2


def test_random_numbers_without_a_key_differ_each_time(provider):
    def draw():
        floats = lax.map(lambda _: lax.rng_uniform(2.0, 3.0, (500,)), jnp.arange(2))
        return floats, lax.rng_uniform(jnp.int8(-2), jnp.int8(2), (500,))

    jitted = opweave.jax.jit(draw, providers=[provider])
    (first, integers), (second, _) = jitted(), jitted()
    assert len({row.tobytes() for row in (*first, *second)}) == 4
    assert 2 <= first.min() < 2.1 and 2.9 < first.max() < 3
    assert set(integers) == {-2, -1, 0, 1}


def test_jit_can_be_differentiated():
    assert jax.grad(opweave.jax.jit(lambda x: x * x))(3.0) == 6
    with_numpy_argument = opweave.jax.jit(lambda w, x: x.at[0].set(w).sum())
    assert jax.grad(with_numpy_argument)(1.0, X) == 4


def test_a_reduction_may_loop():
    """XLA aborts on this one."""
    x = np.int32([[12, 18, 30], [7, 0, 21]])
    assert_same(opweave.jax.jit(lambda x: lax.reduce(x, 0, jnp.gcd, [1]))(x), np.gcd.reduce(x, 1))


def test_jit_traces_again_when_a_setting_changes():
    def draw(seed):
        return jax.random.bits(jax.random.key(seed))

    jitted = opweave.jax.jit(draw, inline=True)
    for kind in ("threefry2x32", "rbg"):
        with jax.default_prng_impl(kind):
            assert jitted(1) == draw(1)
    doubled = opweave.jax.jit(lambda x: x + x[0])
    doubled(X)
    with jax.numpy_rank_promotion("raise"), pytest.raises(ValueError, match="rank"):
        doubled(X)


def test_gradients_of_integers_pass_through_jit():
    gradient = opweave.jax.jit(jax.grad(lambda n: n * 2.0, allow_int=True))(3)
    assert gradient.dtype == opweave.jax.jit(lambda x: x)(gradient).dtype == jax.dtypes.float0


def test_jit_refuses_what_it_cannot_run():
    with pytest.raises(UnsupportedError, match="custom call my_kernel"):
        opweave.jax.jit(jax.ffi.ffi_call("my_kernel", jax.ShapeDtypeStruct((3,), np.float32)))(X)
    with pytest.raises(UnsupportedError, match="calls back into Python"):
        opweave.jax.jit(lambda x: jax.debug.print("{}", x))(X)
    with pytest.raises(UnsupportedError, match=r"is a jax\.Ref"):
        opweave.jax.jit(lambda ref: ref[...])(jax.new_ref(jnp.ones(2)))
    total = jax.new_ref(jnp.zeros(4))
    with pytest.raises(UnsupportedError, match=r"uses a jax\.Ref from outside"):
        opweave.jax.jit(lambda x: jax.ref.addupdate(total, ..., x))(X[0])


def open_program(x, w):
    rows = jnp.concatenate([x @ w, jnp.ones((1, 3))])
    return rows.cumsum(0)[1:] / x.shape[0], jnp.arange(2 * x.shape[0]), rows.argmax(0), jnp.sort(x, 0)[::-1].reshape(-1)


def exported(function, *shapes, **options):
    scope = export.SymbolicScope()
    specs = [jax.ShapeDtypeStruct(export.symbolic_shape(shape, scope=scope), np.float32) for shape in shapes]
    return export.export(jax.jit(function), **options)(*specs)


def test_open_sizes_compile_once(compilations):
    model = opweave.load(exported(open_program, "rows, 4", "4, 3").serialize(), strict=True)
    assert [spec.shape for spec in model.inputs] == [("rows", 4), (4, 3)]
    for rows in (1, 5, 80):
        assert_same(tuple(model.run([x := normal(rows, 4), W]).values()), open_program(x, W))
    assert len(compilations) == 1


def test_linear_algebra_with_open_sizes():
    def function(x):
        square = x @ x.mT + jnp.eye(x.shape[1])
        return jnp.linalg.inv(square), jnp.linalg.cholesky(square), jnp.linalg.eigvalsh(square), *jnp.linalg.qr(x)

    model = opweave.load(exported(function, "batch, n, n").serialize())
    assert_same(tuple(model.run([x := normal(2, 3, 3)]).values()), function(x))


def factorisations(x):
    """Each matrix is 4 by 4. A Schur form is not unique, so it is multiplied out."""
    linalg, hermitian = jax.scipy.linalg, x + x.mT.conj()
    form, vectors = lax.linalg.schur(x)
    packed, scales = jnp.linalg.qr(x[..., :3], mode="raw")
    return (
        (vectors @ form @ vectors.mT.conj(), jnp.tril(form, -2), lax.linalg.hessenberg(x)),
        [linalg.qr(each, pivoting=True) for each in (x[..., :3], x[..., :3, :])],
        [lax.linalg.tridiagonal(hermitian, lower=lower) for lower in (False, True)],
        [
            lax.linalg.ormqr(packed.mT, scales, x, left=left, transpose=turn)
            for left in (False, True)
            for turn in (False, True)
        ],
    )


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_further_factorisations_with_an_open_batch(dtype):
    x = (normal(3, 4, 4) + (1j * normal(3, 4, 4, seed=1) if dtype == np.complex64 else 0)).astype(dtype)
    unstable = [
        export.DisabledSafetyCheck.custom_call(f"lapack_{name}_ffi")
        for name in ("sgeqp3", "cgeqp3", "sormqr", "cunmqr")
    ]
    spec = jax.ShapeDtypeStruct(export.symbolic_shape("batch, 4, 4"), dtype)
    content = export.export(jax.jit(factorisations), disabled_checks=unstable)(spec).serialize()
    model, expected = opweave.load(content, ["reference"]), jax.tree.leaves(jax.jit(factorisations)(x))
    for count in (1, 3):
        assert_same(list(model.run([x[:count]]).values()), [each[:count] for each in expected])


def test_square_roots_and_perturbed_and_sparse_solutions():
    def function(x, rows):
        perturbed = lax.linalg.tridiagonal_solve(
            x[0].at[0].set(0), x[1], x[2].at[-1].set(0), x.T, perturb_singular=True
        )
        return jax.scipy.linalg.sqrtm(x.T @ x), perturbed, rows @ x, rows @ x[:, 0]

    rows = sparse.BCSR.fromdense(np.float32([[0, 2, 0, 0, 1], [0] * 5, [3, 0, 0, 4, 0]]), nse=6)
    assert_same(opweave.jax.jit(function, providers=["reference"])(X, rows), jax.jit(function)(X, rows))


def test_int32_arithmetic_on_open_sizes_wraps():
    def function(x):
        size = jnp.int32(x.shape[0])
        return [
            (each // 7, each % 1000, each > 0, jnp.maximum(each, 5))
            for each in (size * 2**30, size**5, size + (2**31 - 9))
        ]

    model = opweave.load(exported(function, "n").serialize(), strict=True)
    for x in (normal(1), normal(3), normal(99)):
        assert_same(list(model.run([x]).values()), jax.tree.leaves(jax.jit(function)(x)))
    model = opweave.load(exported(lambda x: jnp.int32(x.shape[0]) * 1024 // 7, "n").serialize())
    with pytest.raises(InvalidInputError, match="must fit in int32"):
        model.run([np.zeros(2**21, np.float32)])


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_zero_is_greater_than_minus_zero(dtype, provider):
    def function(a, b):
        return jnp.stack([choose(a, other) for choose in (jnp.maximum, jnp.minimum) for other in (b, 0.0, -0.0)])

    a, b = np.array([[0, -0.0, 0, -0.0, 2, -2], [-0.0, 0, 0, -0.0, 2, 1]], dtype)
    assert (
        opweave.jax.jit(function, providers=[provider])(a, b).tobytes() == np.asarray(jax.jit(function)(a, b)).tobytes()
    )


@pytest.mark.parametrize("window", [(3, 2), (4, 5)], ids=["unrolled", "reduced"])
def test_the_gradient_of_a_max_pool_passes_nan_as_in_xla(window, provider):
    x = np.random.default_rng(0).choice(np.float32([np.nan, -np.inf, 0, 1, 2, 3]), (2, 7, 9))
    x[0, :4] = -np.inf
    gradient = jax.grad(lambda x: lax.reduce_window(x, -np.inf, lax.max, (1, *window), (1, 2, 2), "SAME").sum())
    assert_same(opweave.jax.jit(gradient, providers=[provider], strict=True)(x), jax.jit(gradient)(x))


@pytest.mark.parametrize("dtype", [jnp.float8_e4m3fn, jnp.float8_e5m2fnuz])
def test_extremes_of_floats_that_have_no_infinity(dtype, provider):
    def extremes(x, at):
        pooled = lax.reduce_window(x, np.array(-3, dtype), lax.max, (2,), (1,), ((2, 1),), (2,))
        scattered = [x.at[at].max(x[:2], mode="drop"), x.at[at].min(x[:2], mode="drop")]
        return pooled, lax.cummax(x), x[:0].max(initial=-3), *scattered

    feeds = np.array([1, -2, 3, -4]).astype(dtype), np.int32([9, 2])
    for got, expected in zip(opweave.jax.jit(extremes, providers=[provider])(*feeds), jax.jit(extremes)(*feeds)):
        np.testing.assert_array_equal(got.astype(np.float32), np.asarray(expected, np.float32), strict=True)


def test_sizes_that_break_the_signature_are_refused():
    model = opweave.load(exported(lambda x: x.reshape(2, -1), "2*n").serialize())
    with pytest.raises(InvalidInputError, match="Division had remainder 1"):
        model.run([normal(5)])


def test_several_platforms_and_bare_bytecode_of_old_versions():
    function = exported(
        lambda x: lax.platform_dependent(x, cpu=jnp.sin, default=jnp.cos), "3", platforms=["tpu", "cpu"]
    )
    assert_same(*opweave.load(function.serialize()).run([X[0, :3]]).values(), np.sin(X[0, :3]))
    text = exported(recurrent_loss, "4, 3", "5, 4").mlir_module()
    for version in ("0.9.0", "0.15.0", "1.0.0", stablehlo.get_current_version()):
        model = opweave.load(stablehlo.serialize_portable_artifact_str(text, version))
        assert_same(*model.run([W, X]).values(), recurrent_loss(W, X))


def test_the_kernels_of_other_platforms_do_not_matter():
    def function(x):
        return lax.map(lambda shift: jnp.linalg.cholesky(x.T @ x + shift * jnp.eye(4)), jnp.arange(1.0, 3.0))

    def saved(function, **options):
        return exported(function, "n, 4", platforms=["cuda", "cpu", "tpu"], **options).serialize()

    content = saved(function)
    assert b"cusolver" in content
    assert_same(*opweave.load(content).run([X]).values(), function(X))
    unknown = jax.ffi.ffi_call("my_kernel", jax.ShapeDtypeStruct((3,), np.float32))
    with pytest.raises(UnsupportedError, match=r"custom call my_kernel\):\s+opweave does not support"):
        opweave.load(saved(unknown, disabled_checks=[export.DisabledSafetyCheck.custom_call("my_kernel")]))


@pytest.mark.parametrize(("shardy", "cause"), [(True, "manual_computation"), (False, "several devices")])
def test_a_map_over_several_devices_is_refused(shardy, cause):
    """Run on the whole input, it would give a wrong result of the right shape."""
    with jax._src.config.use_shardy_partitioner(shardy):
        content = exported(by_rows(lambda x: x[::-1], AbstractMesh((2,), ("rows",))), "4").serialize()
    with pytest.raises(UnsupportedError, match=cause):
        opweave.load(content)


def test_a_file_runs_without_jax(tmp_path):
    (path := tmp_path / "model").write_bytes(exported(jnp.sum, "3").serialize())
    code = "import sys, numpy, opweave; assert opweave.load(sys.argv[1]).run([numpy.ones(3, 'f')])['result0'] == 3"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'jax' not in sys.modules", path], check=True)


def test_faults_are_named():
    function = exported(recurrent_loss, "4, 3", "5, 4")
    whole, bare = bytes(function.serialize()), function.mlir_module_serialized
    for part in (whole[: len(whole) // 2], *(each[:-cut] for each in (whole, bare) for cut in range(1, 300))):
        with pytest.raises(InvalidModelError, match="truncated"):
            opweave.load(part)
    with pytest.raises(UnsupportedError, match=r"version 7, from StableHLO.* up to version 6"):
        opweave.load(whole.replace(b"ML\xefR\x0d", b"ML\xefR\x0f"))
    unknown = jax.ffi.ffi_call("my_kernel", jax.ShapeDtypeStruct((3,), np.float32))
    with pytest.raises(UnsupportedError, match="custom call my_kernel, in node"):
        opweave.load(
            exported(unknown, "3", disabled_checks=[export.DisabledSafetyCheck.custom_call("my_kernel")]).serialize()
        )


def test_damaged_bytecode_raises_only_our_errors():
    text = jax.jit(PROGRAMS["cnn_gradient"][0]).lower(KERNEL, IMAGES).as_text()  # It has no paths, which would vary.
    whole, random = stablehlo.serialize_portable_artifact_str(text, "1.8.0"), np.random.default_rng(0)
    refused = 0
    for _ in range(300):
        content = bytearray(whole)
        content[random.integers(len(content) // 2)] = random.integers(256)
        try:
            opweave.load(content, ["reference"])
        except opweave.OpweaveError:
            refused += 1
    assert refused > 30
