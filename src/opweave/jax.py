"""`jit`, which stands where `jax.jit` stood. JAX traces the function, and opweave compiles and runs it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from opweave.errors import InvalidInputError, UnsupportedError
from opweave.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32
from opweave.model import load
from opweave.model_access import run_in_order

MAX_TRACES = 256  # For each function; the least recently used is dropped.
_PLACING = ("in_shardings", "out_shardings", "device", "backend", "compiler_options")
_ON_LAPACK = ["cholesky", "eig", "eigh", "geqp3", "geqrf", "hessenberg", "householder_product", "lu", "ormqr", "qr"]
_ON_LAPACK += ["schur", "svd", "tridiagonal", "tridiagonal_solve"]


def jit(
    fn: Callable[..., Any] | None = None,
    *,
    static_argnums: int | Iterable[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
    donate_argnums: int | Iterable[int] | None = None,
    donate_argnames: str | Iterable[str] | None = None,
    keep_unused: bool = False,
    inline: bool = False,
    **options: Any,
) -> Any:
    """Like `jax.jit`, with the options of `load`. Arrays come back as NumPy's, and nothing is ever donated.

    Within another JAX transformation it is `jax.jit`, so it can be differentiated and nested. Only there do shardings,
    `device`, `backend` and `compiler_options` count.
    """
    if fn is None:
        return functools.partial(jit, static_argnums=static_argnums, static_argnames=static_argnames, **options)
    try:
        import jax

        # No public names tell the class of arrays, the settings that change a trace, or whether one is under way.
        from jax._src.array import ArrayImpl
        from jax._src.config import disable_jit, trace_context
        from jax._src.core import trace_state_clean
    except ImportError:
        raise UnsupportedError(
            'opweave.jax.jit needs JAX, to trace the function: pip install "opweave[jax]".'
        ) from None
    places, names = _static(fn, static_argnums, static_argnames)
    statics: dict[str, Any] = {"static_argnums": tuple(places), "static_argnames": tuple(names)}
    nested = jax.jit(fn, **statics, **{name: options.pop(name) for name in _PLACING if name in options})
    flatten = jax.tree_util.default_registry.flatten

    def is_key(dtype: Any) -> bool:
        return not isinstance(dtype, np.dtype) and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)

    @functools.lru_cache(MAX_TRACES, typed=True)
    def compiled(tree: Any, types: tuple[Any, ...], static: tuple[Any, ...], settings: object) -> Any:
        specs = [jax.ShapeDtypeStruct(shape, dtype, weak_type=is_weak) for shape, dtype, is_weak in types]
        by_place, by_name = jax.tree.unflatten(tree, specs)
        given = by_place | by_name | {key: value for key, _, value in static}
        positional = [given.pop(at) for at in sorted(key for key in given if isinstance(key, int))]
        # A new function, or JAX would reuse a trace from under another default kind of key.
        exported = export_for_cpu(functools.partial(fn), positional, given, **statics)
        dtypes, kinds = [spec.dtype for spec in specs], [each.dtype for each in exported.out_avals]
        run_model = run_in_order(load(exported.mlir_module_serialized, **options))
        unflatten = exported.out_tree.unflatten
        if any(is_key(dtype) or dtype == jax.dtypes.float0 for dtype in dtypes + kinds):
            return lambda leaves: unflatten(map(returned, run_model(map(fed, leaves, dtypes)), kinds))
        return lambda leaves: unflatten(run_model(map(np.asarray, leaves, dtypes)))

    def described(leaf: Any) -> tuple[Any, ...]:
        if type(leaf) is np.ndarray:
            dtype = leaf.dtype
            return leaf.shape, dtype if dtype is FLOAT32 else jax.dtypes.canonicalize_dtype(dtype), False
        if type(leaf) is not ArrayImpl and isinstance(leaf, jax.Ref):
            raise UnsupportedError("an argument is a jax.Ref, but only arrays can be passed. Pass ref[...] instead.")
        found = leaf.aval if type(leaf) is ArrayImpl else jax.typeof(leaf)
        return found.shape, found.dtype, found.weak_type

    def fed(leaf: Any, dtype: Any) -> Any:
        """A module has a key as its data, and the gradient of an integer, which holds nothing, as bools."""
        if is_key(dtype):
            return np.asarray(jax.random.key_data(leaf))
        return np.zeros(leaf.shape, bool) if dtype == jax.dtypes.float0 else np.asarray(leaf, dtype)

    def returned(array: Any, dtype: Any) -> Any:
        if is_key(dtype):
            return jax.random.wrap_key_data(array, dtype=dtype)
        return np.zeros(array.shape, dtype) if dtype == jax.dtypes.float0 else array

    @functools.wraps(fn)
    def run(*args: Any, **kwargs: Any) -> Any:
        sides: list[dict[Any, Any]] = [dict(enumerate(args)), kwargs]
        static: Any = ()
        if places or names:
            fixed = {at % len(args) for at in places if -len(args) <= at < len(args)} | names
            static = tuple((key, type(value), value) for side in sides for key, value in side.items() if key in fixed)
            sides = [{key: side[key] for key in side if key not in fixed} for side in sides]
        leaves, tree = flatten(sides)
        is_traced = any(issubclass(kind, jax.core.Tracer) for kind in set(map(type, leaves)))
        if is_traced or not trace_state_clean() or disable_jit.value:
            return nested(*args, **kwargs)
        types = tuple(map(described, leaves))
        try:
            hash(static)
        except TypeError as error:
            raise InvalidInputError(f"a static argument must be hashable, but one is not ({error}).") from None
        return compiled(tree, types, static, (trace_context(), jax.config.jax_default_prng_impl))(leaves)

    def clear_cache() -> None:
        compiled.cache_clear()
        nested.clear_cache()

    vars(run).update(clear_cache=clear_cache, eval_shape=nested.eval_shape)
    return run


def export_for_cpu(fn: Callable[..., Any], specs: Sequence[Any], named: Mapping[str, Any] = {}, **statics: Any) -> Any:
    """As `jax.export`, but it also lowers the factorisations of half floats, for which LAPACK has no routines."""
    import jax

    # JAX holds back calls that a later XLA might not have. `load` names those that we do not have.
    unchecked = [jax.export.DisabledSafetyCheck.custom_call("ALL")]
    jitted = jax.jit(fn, keep_unused=True, **statics)
    if any(isinstance(each, jax.Ref) for each in jitted.trace(*specs, **named).jaxpr.consts):
        raise UnsupportedError("the function uses a jax.Ref from outside. Pass ref[...] in, and return its new value.")
    export = functools.partial(jax.export.export, jitted, platforms=["cpu"], disabled_checks=unchecked)
    try:
        try:
            return export()(*specs, **named)
        except NotImplementedError as error:
            if "float16" not in str(error):
                raise
        return export(_override_lowering_rules=_widening_rules())(*specs, **named)
    except NotImplementedError as error:
        if "host_callbacks" not in str(error):
            raise
        raise UnsupportedError(
            "the function calls back into Python, as jax.debug.print and jax.pure_callback do, "
            "but opweave runs only what JAX can export. Remove the call, or use jax.jit."
        ) from None


@functools.cache
def _widening_rules() -> tuple[tuple[Any, Any], ...]:
    """Lowerings that compute half floats in float32. They hold for one export, and JAX's own stay as they are."""
    from jax._src.interpreters import mlir
    from jax._src.lax import linalg

    def lower(primitive: Any, context: Any, *operands: Any, **settings: Any) -> Any:
        if context.avals_in[0].dtype not in (FLOAT16, BFLOAT16):
            own = mlir._platform_specific_lowerings["cpu"].get(primitive) or mlir._lowerings[primitive]
            return own.rule(context, *operands, **settings)

        def widened(*arrays: Any) -> list[Any]:
            wide = [each.astype(FLOAT32) if each.dtype == arrays[0].dtype else each for each in arrays]
            results = primitive.bind(*wide, **settings)
            pairs = zip(results if primitive.multiple_results else [results], context.avals_out)
            return [result.astype(wanted.dtype) for result, wanted in pairs]

        return mlir.lower_fun(widened)(context, *operands)

    primitives = [getattr(linalg, f"{name}_p") for name in _ON_LAPACK]
    return tuple((each, functools.partial(lower, each)) for each in primitives)


def _static(
    fn: Callable[..., Any], numbers: int | Iterable[int] | None, names: str | Iterable[str] | None
) -> tuple[set[int], set[str]]:
    """An argument that is static by its place is so by its name too, and the other way round."""
    places, named = (
        {numbers} if isinstance(numbers, int) else set(numbers or ()),
        {names} if isinstance(names, str) else set(names or ()),
    )
    if places or named:
        for at, parameter in enumerate(inspect.signature(fn).parameters.values()):
            if parameter.kind == parameter.POSITIONAL_OR_KEYWORD and (at in places or parameter.name in named):
                places.add(at)
                named.add(parameter.name)
    return places, named
