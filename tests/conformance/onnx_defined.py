"""Keeps a restated case among those whose results the specification defines."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import onnx

from conformance.onnx_values import dtype_of, each_tensor, fitted
from opweave.ir.dtypes import COMPLEX, FLOATS, HALF_FLOATS, INEXACT, INTEGERS, STRING, TINY_FLOATS


def defined(case, dtype):
    """`dtype` is the one under test, which the case may hold as another."""
    return RULES[case.op](case, dtype) if case.op in RULES else case


def _changing(case, at, change):
    inputs = [each_tensor(item, change) if place == at else item for place, item in enumerate(case.inputs)]
    return replace(case, inputs=inputs)


def _with(case, **attributes):
    """None removes an attribute."""
    return replace(case, attributes={key: x for key, x in (case.attributes | attributes).items() if x is not None})


def _within_the_target(case, _):
    """An integer takes only floats that it can hold, and float8e8m0 only positive ones."""
    to = case.attributes.get("to")
    to = onnx.TensorProto.DataType.Value(to) if isinstance(to, str) else to
    target = dtype_of(case.inputs[1]) if to is None else np.dtype(onnx.helper.tensor_dtype_to_np_dtype(to))

    def kept(x):
        wide = x.astype(np.float64)
        fits = fitted(np.trunc(wide), target) == np.trunc(wide) if target in INTEGERS else (wide > 0) & (wide < np.inf)
        return np.where(fits, x, np.ones_like(x))

    is_narrow = target in INTEGERS or target == ml_dtypes.float8_e8m0fnu
    return _changing(case, 0, kept) if is_narrow and dtype_of(case.inputs[0]) in FLOATS else case


def _nearest_unless_inexact(case, dtype):
    """How interpolated integers are rounded is left open, and there is nothing between two strings."""
    return case if dtype in INEXACT else _with(case, mode="nearest", antialias=None, exclude_outside=None)


def _combinable(case, dtype):
    """Strings have no arithmetic, and complex numbers no order."""
    is_ordering = case.attributes.get("reduction") not in ("add", "mul", b"add", b"mul")
    return _with(case, reduction=None) if dtype == STRING or (dtype in COMPLEX and is_ordering) else case


def _quantisable(case, dtype):
    """A scale is not zero. The zero point of floats is, because the oracles refuse or ignore any other."""
    case = _changing(case, 1, lambda scale: np.where(scale == 0, np.ones_like(scale), scale))
    return _changing(case, 2, lambda point: np.zeros_like(point) if dtype in TINY_FLOATS else point)


def _counting_from_the_start(case, _):
    return _changing(case, 0, lambda indices: np.asarray(np.abs(indices))) if case.opset < 11 else case


def _in_whole_steps(case, dtype):
    """Nothing says how a fractional factor or an activation's result becomes an integer."""
    if dtype not in INTEGERS:
        return case
    return _with(case, alpha=None, beta=None, activation="Relu", activation_alpha=None, activation_beta=None)


def _without_ties(case, dtype):
    """The oracle has only float32, in which a coordinate may round to the other neighbour."""
    return _with(case, mode=None) if dtype == np.float64 else case


def _with_float32_scales(case, dtype):
    """Unless they are under test: the precision in which half scales are multiplied is left open."""
    for at in () if dtype in HALF_FLOATS else (1, 4, 6):
        case = _changing(case, at, lambda scale: scale.astype(np.float32))
    return case


RULES = {
    "Cast": _within_the_target,
    "CastLike": _within_the_target,
    "CropAndResize": _without_ties,
    "DequantizeLinear": _quantisable,
    "FusedGemm": _in_whole_steps,
    "GridSample": _nearest_unless_inexact,
    "OneHot": _counting_from_the_start,
    "QLinearMatMul": _with_float32_scales,
    "QuantizeLinear": _quantisable,
    "Resize": _nearest_unless_inexact,
    "ScatterElements": _combinable,
    "ScatterND": _combinable,
    "Upsample": _nearest_unless_inexact,
}
