"""Runs cases on providers, each in a process that may crash, and keeps a journal from which a sweep can resume."""

import itertools
import json
import multiprocessing
import re
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import wait

from odd_feeds import arrays_in

import opweave
from opweave.coverage.record import OperatorKey, Outcome

SECONDS_FOR_A_CASE = 120


class NoOracle(Exception):
    pass


@dataclass(frozen=True)
class Example:
    model: bytes
    runs: list  # Each is feeds and the expected results.
    compare: Callable  # Takes a result and what is expected, and raises AssertionError if they differ.
    oracle: str
    outputs: list | None = None
    targets: list | tuple = ()
    setup: list | tuple = ()  # Targets for runs before the first.
    canonical: Callable | None = None  # For results that are not unique: from all of them to those to compare.


@dataclass(frozen=True)
class Trial:
    """An operator at a version and a dtype. `prepare` asks the oracle, and gives an `Example` or raises `NoOracle`."""

    operator: OperatorKey
    version: int
    role: str
    dtype: str
    name: str
    prepare: Callable

    def __str__(self):
        return "/".join(map(str, (*self.operator, self.version, self.role, self.dtype, self.name)))

    def outcome(self, provider, result, reason="", oracle=""):
        return Outcome(self.version, self.role, self.dtype, provider, result, reason, oracle)


@dataclass(frozen=True)
class Known:
    """A failure with its cause. The tests fail if none of the cases that it matches fails any more."""

    pattern: str
    reason: str
    provider: str | None = field(default=None, kw_only=True)  # If it fails on just one.

    def matches(self, trial):
        return re.search(self.pattern, str(trial)) is not None

    def explains(self, trial, provider):
        return self.provider in (None, provider) and self.matches(trial)


@dataclass(frozen=True)
class OracleFault(Known):
    """Cases that one oracle gets wrong, so that the next is asked. The tests fail once it gets them all right."""

    oracle: str  # A pattern for its whole name.

    def spoils(self, trial, oracle):
        return self.matches(trial) and re.fullmatch(self.oracle, oracle) is not None


def judge(example, provider):
    """The result and its reason."""
    fed = [x for feeds, _ in example.runs for x in arrays_in(feeds).values()]
    before = [x.tobytes() for x in fed]
    found = _judge_results(example, provider)
    return found if before == [x.tobytes() for x in fed] else ("wrong", "a feed was changed")


def _judge_results(example, provider):
    try:
        with warnings.catch_warnings(action="ignore"), opweave.load(example.model, [provider], 1) as model:
            for targets in example.setup:
                model.run(example.runs[0][0], [], targets)
            for feeds, expected in example.runs:
                results = model.run(feeds, example.outputs, example.targets)
                pair = [results[name] for name in (results if example.outputs is None else example.outputs)], expected
                for got, wanted in zip(
                    *(example.canonical(*each) if example.canonical else each for each in pair), strict=True
                ):
                    example.compare(got, wanted)
            elsewhere = [node.reason for node in model.explain().nodes if node.provider != provider]
    except opweave.UnsupportedError as error:
        return "declined", _one_line(error)
    except Exception as error:
        return "wrong", f"{type(error).__name__}: {_one_line(error)}"
    # One wording for all dtypes, which the finding lists anyway.
    return ("fallback", re.sub(r"^\w+: ", "", min(elsewhere, key=_is_a_consequence))) if elsewhere else ("pass", "")


def _is_a_consequence(reason):
    """A node may leave a device only because its neighbours have."""
    return not reason or "copying to it and back" in reason


def _one_line(error):
    return " ".join(str(error).split()).rpartition("): ")[2][:300]


def _steps(trial, providers):
    """First the oracle's name, then an outcome for each provider."""
    try:
        example = trial.prepare()
    except NoOracle as error:
        yield ""
        yield from (trial.outcome(provider, "not run", str(error)) for provider in providers)
        return
    yield example.oracle
    for provider in providers:
        yield trial.outcome(provider, *judge(example, provider), example.oracle)


def run_here(trial, providers):
    return list(_steps(trial, providers))[1:]


def _serve(pipe, other_end, trials):
    other_end.close()  # Else it would outlive a sweep that is killed.
    while True:
        at, providers = pipe.recv()
        for step in _steps(trials[at], providers):
            pipe.send(step)


class _Worker:
    def __init__(self, trials):
        self.trials, self.process = trials, None

    def begin(self, at, providers):
        self.at, self.waiting, self.outcomes = at, list(providers), []
        self._ask()

    def _ask(self):
        if self.process is None:
            context = multiprocessing.get_context("fork")
            self.pipe, theirs = context.Pipe()
            self.process = context.Process(target=_serve, args=(theirs, self.pipe, self.trials), daemon=True)
            self.process.start()
            theirs.close()
        self.oracle, self.deadline = None, time.monotonic() + SECONDS_FOR_A_CASE
        self.pipe.send((self.at, self.waiting))

    def advance(self):
        """Take what the process has to say. If it is dead or late, blame whatever it was running."""
        if not self.pipe.poll():
            if time.monotonic() > self.deadline:
                self._give_up(f"no answer in {SECONDS_FOR_A_CASE} s")
            return
        try:
            step = self.pipe.recv()
        except (EOFError, ConnectionError):
            self._give_up("the process crashed")
            return
        if self.oracle is None:
            self.oracle = step
        else:
            self.outcomes.append(step)
            del self.waiting[0]

    def _give_up(self, reason):
        self.stop()
        trial = self.trials[self.at]
        if self.oracle is None:
            self.outcomes += [trial.outcome(each, "not run", f"in the oracle, {reason}") for each in self.waiting]
            self.waiting = []
        else:
            self.outcomes.append(trial.outcome(self.waiting.pop(0), "wrong", reason, self.oracle))
        if self.waiting:
            self._ask()

    def stop(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.process = None


def read_journal(path):
    """Each trial's outcomes, by provider."""
    done = defaultdict(dict)
    for line in path.read_text().split("\n")[:-1] if path.exists() else []:  # The last may have been cut short.
        name, outcomes = json.loads(line)
        done[name] |= {each.provider: each for each in itertools.starmap(Outcome, outcomes)}
    return done


def write_journal(path, done):
    path.write_text("".join(json.dumps([name, list(each.values())]) + "\n" for name, each in done.items() if each))


def sweep(trials, providers, journal, jobs=1, on_progress=lambda done: None):
    """The outcomes of each trial, by its name. What the journal has is not run again."""
    write_journal(journal, done := read_journal(journal))
    missing = [[each for each in providers if each not in done[str(trial)]] for trial in trials]
    pending = [(at, each) for at, each in reversed(list(enumerate(missing))) if each]
    workers = [_Worker(trials) for _ in range(jobs)]
    idle = list(workers)
    try:
        while pending or len(idle) < jobs:
            while pending and idle:
                idle.pop().begin(*pending.pop())
            busy = [worker for worker in workers if worker not in idle]
            wait([worker.pipe for worker in busy], timeout=1)
            for worker in busy:
                worker.advance()
                if not worker.waiting:
                    done[name := str(trials[worker.at])] |= {each.provider: each for each in worker.outcomes}
                    with journal.open("a") as file:
                        file.write(json.dumps([name, worker.outcomes]) + "\n")
                    idle.append(worker)
                    on_progress(len(trials) - len(pending))
    finally:
        for worker in workers:
            worker.stop()
    return {str(trial): [done[str(trial)][each] for each in providers] for trial in trials}
