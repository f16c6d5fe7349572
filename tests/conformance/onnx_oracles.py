"""Finds the expected results of a restated case. opweave has no say in it."""

import functools
import re
from dataclasses import dataclass, field, replace

import numpy as np
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator
from oracle import TOLERANCES, Case, assert_close, run_onnxruntime

from conformance.onnx_restating import at_version, inferred_dtypes, output_roles, typed_roles
from conformance.onnx_schemas import schema_at
from conformance.onnx_values import dtype_of, each_tensor, encoded, tensors_of
from opweave.ir.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, INEXACT, INT32, INT64, REALS, TINY_FLOATS

RUNTIME, REFERENCE, SPECIFICATION = "ONNX Runtime", "onnx.reference", "the specification"
FIRST_OPSET_OF_THE_RUNTIME = 7
# The dtype decides what these do, so no other can stand in for it.
DEPEND_ON_DTYPE = re.compile("^(Cast|Bit|Quantize|QLinear|MurmurHash3|LabelEncoder)|[Pp]ack")


def _by_runtime(case):
    return run_onnxruntime(*case.build(is_open=False))


def _by_reference(case):
    model, feeds = case.build(is_open=False)
    return list(map(_as_result, ReferenceEvaluator(model).run(None, feeds)))


def _as_result(x):
    if isinstance(x, list | dict | None):
        return list(map(_as_result, x)) if isinstance(x, list) else x
    return np.asarray(x, object if np.asarray(x).dtype.kind == "U" else None)


def _attempt(oracle, case):
    try:
        return {RUNTIME: _by_runtime, REFERENCE: _by_reference}[oracle](case)
    except Exception:
        return None


def tolerance_of(case, *results):
    """A result is as precise as the coarsest float that went into it."""
    names = [dtype.name for dtype in map(dtype_of, [*case.inputs, *results]) if dtype is not None]
    return max([case.tolerance or 0, *(TOLERANCES.get(name, 0) for name in names)])


@dataclass(frozen=True)
class Template:
    """A case to restate."""

    case: Case
    given: list | None = None  # Its results, if they do not come from ONNX Runtime.
    precision: float = 0  # Of those results, if it is a node test: some are written out to four digits.
    _trusted: dict = field(default_factory=dict)

    @property
    def schema(self):
        case = self.case
        return schema_at(case.domain, case.op, case.domain_version if case.domain else case.opset)

    @functools.cached_property
    def results(self):
        return _by_runtime(self.case) if self.given is None else self.given

    @property
    def is_disputed(self):
        """A node test that ONNX Runtime contradicts runs as it is, but settles nothing else."""
        return bool(self.precision) and not self.trusts(RUNTIME)

    def trusts(self, oracle):
        """An oracle that gets the case wrong as it stands is not asked about a restating of it."""
        if oracle not in self._trusted:
            is_early = oracle == RUNTIME and _is_early(self.schema)
            results = _attempt(oracle, _moved(self.case, FIRST_OPSET_OF_THE_RUNTIME) if is_early else self.case)
            self._trusted[oracle] = results is None or self._agrees(results)
        return self._trusted[oracle]

    def _agrees(self, results):
        try:
            for got, expected in zip(results, self.results, strict=True):
                assert_close(got, expected, max(self.precision, tolerance_of(self.case, expected)))
        except (AssertionError, AttributeError, ValueError):
            return False
        return True


@dataclass(frozen=True)
class Answer:
    oracle: str
    results: list
    precision: float  # What the oracle itself is good for.


def answers(template, restating, is_faulty):
    """From each oracle that runs the restated case, in order of trust."""
    for oracle, version, held_as in _questions(template, restating):
        name = _name(oracle, restating, version, held_as)
        if is_faulty(name) or (oracle != SPECIFICATION and not template.trusts(oracle)):
            continue
        if oracle == SPECIFICATION:
            results = _from_the_template(template, restating)
        else:
            results = _ask(oracle, restating, version, held_as)
        if results is not None and (results := _converted(results, restating, held_as)) is not None:
            precision = template.precision * (oracle == SPECIFICATION)
            yield Answer(name, results, max(precision, TOLERANCES.get(held_as.name, 0)))


def _ask(oracle, restating, version, held_as):
    try:
        return _attempt(oracle, _moved(restating.case(held_as), version))
    except ValueError:  # Maps and words have no stand-in.
        return None


def _questions(template, restating):
    """An oracle, the version to ask at and the dtype to ask in."""
    version, own_version = restating.schema.version, template.schema.version
    dtypes = [restating.dtype, *_stand_ins(restating)]
    places = [(RUNTIME, version)] + [(RUNTIME, FIRST_OPSET_OF_THE_RUNTIME)] * _is_early(restating.schema)
    questions = [(*place, each) for place in (*places, (REFERENCE, version)) for each in dtypes]
    questions.sort(key=lambda question: _loses_precision(restating.dtype, question[-1]))
    if version > own_version >= FIRST_OPSET_OF_THE_RUNTIME:  # A version may be too new for both.
        questions += [(RUNTIME, own_version, each) for each in dtypes]
    if template.given is not None and version == own_version and (len(dtypes) > 1 or restating.old in dtypes):
        questions.append((SPECIFICATION, version, restating.old))
    return questions


def _is_early(schema):
    return not schema.domain and schema.version < FIRST_OPSET_OF_THE_RUNTIME


def _stand_ins(restating):
    case, dtype = restating.source, restating.dtype
    if DEPEND_ON_DTYPE.search(case.op) or (case.op, dtype) == ("Attention", BOOL):
        return []
    if restating.case().attributes.get("reduction", "none") not in ("none", b"none") and dtype not in REALS:
        return []
    return [each for each in ([FLOAT64, FLOAT32] if dtype in INEXACT else [INT64, INT32, FLOAT32]) if each != dtype]


def _loses_precision(dtype, held_as):
    return dtype in (FLOAT64, np.complex128) and held_as == FLOAT32


def _name(oracle, restating, version, held_as):
    if _loses_precision(restating.dtype, held_as):
        oracle += " in float32"
    elif held_as != restating.dtype:
        oracle += " at another dtype"
    return oracle + " at another opset" * (version != restating.schema.version)


def _moved(case, version):
    """The same node at another version, without what only the first opsets had."""
    if case.domain or not case.opset < FIRST_OPSET_OF_THE_RUNTIME <= version:
        return at_version(case, version)
    attributes = {name: x for name, x in case.attributes.items() if name not in ("consumed_inputs", "is_test")}
    if isinstance(attributes.get("to"), str):
        attributes["to"] = TensorProto.DataType.Value(attributes["to"])
    return replace(case, attributes=attributes, opset=version)


def _from_the_template(template, restating):
    """Its given results, if they hold at the new dtype: floats stay floats, or all numbers stay as they are."""
    old, new, case = restating.old, restating.dtype, template.case
    if old == new:
        return template.given if _same_inputs(restating.case(), case) else None
    if {old, new} <= FLOATS - TINY_FLOATS:
        return template.given
    is_whole = old in REALS and all(np.array_equal(x, np.rint(x)) for x in tensors_of(template.given) if x.dtype == old)
    return template.given if is_whole and _same_inputs(restating.case(old), case) else None


def _same_inputs(case, other):
    pairs = zip(tensors_of(case.inputs), tensors_of(other.inputs))
    return all(x.tobytes() == y.tobytes() or np.array_equal(x, y) for x, y in pairs)


def _converted(results, restating, held_as):
    """The results with the dtypes that the restated case gives. None if they cannot be its results."""
    case, schema, dtype = restating.case(), restating.schema, restating.dtype
    converted = []
    for role, inferred, result in zip(output_roles(case, schema), inferred_dtypes(case), results):
        wanted = inferred or schema.fixed_dtype(role) or (dtype if role in restating.roles else dtype_of(result))
        if wanted == dtype != held_as == dtype_of(result):
            result = each_tensor(result, lambda x: encoded(x, dtype))
        if isinstance(result, np.ndarray) and result.dtype != wanted:
            return None
        converted.append(result)
    is_stated = restating.old == dtype or _model(case) != _model(at_version(restating.source, schema.version))
    return converted if is_stated and (restating.roles[0], dtype) in typed_roles(case, schema, converted) else None


def _model(case):
    return case.build(is_open=False)[0]
