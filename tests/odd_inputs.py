"""Gives each operator odd feeds, beside its format's runtime. It must give that runtime's answer, or an error.

    python tests/odd_inputs.py --format onnx --only '^Gather'

The models are the sweep's. Each feed comes in an odd layout too, and must be left as it was.
"""

import argparse
import collections
import functools
import os
import random
import re
import resource
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from conformance import ON_HOST, SUITES, harness, suite
from conformance.harness import NoOracle
from conformance.odd_answers import ENDLESS, EXPLAINED
from odd_feeds import KINDS, LAYOUTS, arrays_in, laid_out, replaced, with_odd_values

from opweave.providers.cpu import jit

DTYPES = ("float32", "int32", "int64", "int8", "its fixed types")
RUNTIMES = ("ONNX Runtime", "TensorFlow", "LiteRT", "JAX")
REFUSED = "a runtime that refuses it"
CLEAR_ERRORS = ("InvalidInputError:", "OutOfMemoryError:")


def answer_of(example, feeds):
    match example.oracle:
        case "ONNX Runtime":
            from oracle import run_onnxruntime

            return run_onnxruntime(example.model, feeds)
        case "LiteRT":
            from litert import run_litert

            return run_litert(example.model, [feeds])[0]
        case "TensorFlow":
            from tensorflow_cases import Built, run_tensorflow

            return run_tensorflow(Built(example.model, feeds, example.outputs, [], []), [feeds])[0]
    return list(map(np.asarray, _exported(example.model)(*feeds)))


@functools.lru_cache(1)
def _exported(model):
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax.jit(jax.export.deserialize(bytearray(model)).call)


_prepared = functools.lru_cache(1)(lambda trial: trial.prepare())


def odd_example(trial, kind, *, is_alone=False):
    example, choice = _prepared(trial), random.Random(f"{trial}{kind}")
    if example.oracle not in RUNTIMES or len(example.runs) > 1 or example.setup or example.targets:
        raise NoOracle("It has state, or its runtime cannot run it.")
    if not (feeds := with_odd_values(example.runs[0][0], kind, choice)):
        raise NoOracle("No feed can hold that.")
    given = replaced(feeds, {key: laid_out(x, choice.choice(LAYOUTS)) for key, x in arrays_in(feeds).items()})
    unanswered = replace(example, runs=[(given, [])], oracle=REFUSED, canonical=lambda *_: [])
    if is_alone:
        return unanswered
    try:
        expected = answer_of(example, feeds)
    except Exception:
        return unanswered

    compare = example.compare
    if example.oracle == "JAX":  # A factorisation is judged by the matrix that it was given.
        compare = functools.partial(compare.func, *compare.args[:-1], feeds)
    return replace(example, runs=[(given, expected)], compare=compare)


def odd_trials(source_format, pattern="", cases=2):
    """So many of each operator's cases at each common dtype, with each kind of feed."""
    groups = collections.defaultdict(list)
    for trial in suite(source_format).trials():
        if trial.dtype in DTYPES and re.search(pattern, trial.operator.name) and trial.operator.format != "circle":
            groups[trial.operator, trial.dtype == "float32"].append(trial)
    for key, trials in groups.items():
        newest = [each for each in trials if each.version == max(each.version for each in trials)]
        for trial in random.Random(str(key)).sample(newest, min(cases, len(newest))):
            for kind in KINDS:
                yield replace(trial, name=f"{trial.name}/{kind}", prepare=functools.partial(odd_example, trial, kind))


def alone(trial):
    """For a feed on which the runtime crashes or hangs."""
    return replace(trial, name=f"{trial.name} alone", prepare=functools.partial(trial.prepare, is_alone=True))


def verdict(trial, outcome):
    if outcome.result == "not run":
        return "not run"
    if outcome.result == "declined" or outcome.reason.startswith(CLEAR_ERRORS):
        return "both refuse" if outcome.oracle == REFUSED else "an error"
    if outcome.result != "wrong":
        return "only opweave answers" if outcome.oracle == REFUSED else "the same answer"
    if outcome.reason.startswith("no answer in") and ENDLESS.matches(trial):
        return "explained"
    is_answer = outcome.reason.startswith("AssertionError:")
    return "explained" if is_answer and any(each.matches(trial) for each in EXPLAINED) else "unexplained"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--format", choices=SUITES, action="append", help="may be repeated")
    parser.add_argument("--only", default="", help="only the operators whose names match this pattern")
    parser.add_argument("--cases", type=int, default=2, help="of each operator, for floats and for integers")
    parser.add_argument("--show", action="append", default=["unexplained"], help="another verdict to list")
    parser.add_argument("--journal", type=Path, help="to resume from")
    options, counts = parser.parse_args(), collections.Counter()
    os.environ["JAX_PLATFORMS"], harness.SECONDS_FOR_A_CASE = "cpu", 20
    jit.compile_object = functools.lru_cache(16)(jit.compile_object)  # One model has many feeds.
    trials = [each for name in options.format or SUITES for each in odd_trials(name, options.only, options.cases)]
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))  # The runtimes try to allocate whatever is asked.
    with tempfile.TemporaryDirectory() as folder:
        outcomes = harness.sweep(trials, ON_HOST, journal := options.journal or Path(folder, "journal"))
        trials = [alone(each) if outcomes[str(each)][0].reason.startswith("in the oracle") else each for each in trials]
        outcomes = harness.sweep(trials, ON_HOST, journal)
    for trial in trials:
        for outcome in outcomes[str(trial)]:
            counts[found := verdict(trial, outcome)] += 1
            if found in options.show:
                print(f"{found}: {trial} on {outcome.provider}: {outcome.reason}")
    print(dict(counts))
    return counts["unexplained"] > 0


if __name__ == "__main__":
    sys.exit(main())
