"""Runs coverage cases, and writes the record and docs/operators. Exits with 1 on an unexplained failure."""

import argparse
import os
import platform
import re
import sys
from collections import defaultdict
from pathlib import Path

import guard_pages
from conformance import ON_HOST, PAGES, SUITES, suite
from conformance.devices import ready
from conformance.harness import read_journal, sweep, write_journal
from conformance.limitations import KNOWN
from conformance.selection import EACH_DTYPE, FEW, selected
from rich.progress import Progress

from opweave import UnsupportedError
from opweave.coverage.columns import PROVIDERS
from opweave.coverage.pages import render_pages
from opweave.coverage.record import EVERY_CASE, SHIPPED, Record, joined, read_record, summarised, without, write_record
from opweave.providers.cpu.target import current_target
from opweave.runtime.disk_cache import FOLDER_VARIABLE

JOURNAL = Path(__file__).parent.parent / "build" / "sweep.jsonl"
FAILURES = ("wrong", "declined")


def in_plain_words(reason, provider, source_format):
    """Why a part fell back, in one wording for all dtypes, shapes and providers."""
    _, cpu_declines_too, reason = reason.rpartition("; cpu: ")
    if provider != "cpu" and not cpu_declines_too and "NumPy" not in reason:
        return f"cpu runs a part: {re.sub(r'(?<=kernel for )[a-z0-9_]+', 'this dtype', reason)}."
    if reason.endswith("for string"):
        # Both are arrays of Python objects. A list of lists is a tensor of variants.
        return f"NumPy handles strings{' and tensors of variants' * (source_format == 'tensorflow')}."
    if "not a tensor of known type" in reason:
        return "NumPy handles items whose ranks only a run can tell."
    return re.sub(r"^no (\w+) kernel$", r"NumPy computes the \1 primitive.", reason)


def explained(trial, outcome, surprises):
    if outcome.result == "pass":
        return outcome
    if outcome.result == "fallback":
        return outcome._replace(reason=in_plain_words(outcome.reason, outcome.provider, trial.operator.format))
    if known := next((each for each in KNOWN if each.explains(trial, outcome.provider)), None):
        return outcome._replace(reason=known.reason)
    if outcome.result in FAILURES:
        surprises.append(f"{trial} on {outcome.provider}, against {outcome.oracle}: {outcome.reason}")
    return outcome


def replace_findings(record, provider, outcomes, notes, *, is_partial):
    """Other providers keep theirs. `outcomes` is by operator, and `notes` is for the environment."""
    for key in outcomes if is_partial else [*record.operators]:
        record.operators[key] = without(record.operators.get(key, ()), provider)
    keeps_some = any(provider in each.providers for findings in record.operators.values() for each in findings)
    for name, note in notes.items():
        # What was measured on the shim must not come to look as if it had run on a GPU.
        old = record.environment.get(name, note) if keeps_some else note
        record.environment[name] = old if note in old else f"{old}; but for some operators, {note}"
    for key in {*record.operators, *outcomes}:
        record.operators[key] = joined([*record.operators.get(key, ()), *summarised(outcomes.get(key, ()))])
        if not record.operators[key]:
            del record.operators[key]


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add, cases = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("--provider", choices=PROVIDERS, action="append", help="may be repeated; the default is cpu and reference")
    add("--format", choices=SUITES, action="append", help="only this format; may be repeated")
    add("--only", default="", help="only the operators whose names match this pattern")
    cases(
        "--all-cases", dest="selection", action="store_const", const=EVERY_CASE, help="as cpu and reference always do"
    )
    cases("--few-cases", dest="selection", action="store_const", const=FEW, help="each dtype only of listed operators")
    add("--resume", action="store_true", help="keep what an interrupted sweep has done")
    add("--retry", action="store_true", help="as --resume, but run again what did not pass")
    add("--journal", type=Path, default=JOURNAL, help="where to note what has been done")
    add("--guard-pages", action="store_true", help="make cpu fault at an access beyond a buffer")
    add("--jobs", type=int, default=os.cpu_count())
    return parser.parse_args()


def start_journal(arguments, providers):
    arguments.journal.parent.mkdir(exist_ok=True)
    done = read_journal(arguments.journal) if arguments.resume or arguments.retry else {}
    for outcomes in done.values() if arguments.retry else ():
        for provider in providers:
            if provider in outcomes and outcomes[provider].result != "pass":
                del outcomes[provider]
    write_journal(arguments.journal, done)


def run(trials, providers, arguments):
    """Gives the device, and the outcomes of each trial."""
    # The bar has no thread of its own, because workers are forked.
    with ready(providers[0]) as device, Progress(transient=True, auto_refresh=False) as bar:
        task = bar.add_task(" and ".join(providers), total=len(trials))
        return device, sweep(
            trials, providers, arguments.journal, arguments.jobs, lambda n: bar.update(task, completed=n, refresh=True)
        )


def main():
    arguments, surprises = parse_arguments(), []
    os.environ[FOLDER_VARIABLE] = ""  # Its many small models would crowd the user's own out of the cache.
    if arguments.guard_pages:
        guard_pages.install()
    providers = [each for each in PROVIDERS if each in (arguments.provider or ON_HOST)]
    suites = [suite(name) for name in arguments.format or SUITES]
    every = [trial for each in suites for trial in each.trials() if re.search(arguments.only, trial.operator.name)]
    start_journal(arguments, providers)
    # Those that take the same cases share the oracle's answers.
    groups = [[each for each in providers if each in ON_HOST], *([each] for each in providers if each not in ON_HOST)]
    for group in filter(None, groups):
        selection = EVERY_CASE if group[0] in ON_HOST else arguments.selection or EACH_DTYPE
        trials = selected(every, group[0], selection, current_record())
        device, results = run(trials, group, arguments)
        record = current_record()  # Another sweep may have written it meanwhile.
        for at, provider in enumerate(group):
            outcomes = defaultdict(list)
            for trial in trials:
                outcomes[trial.operator].append(explained(trial, results[str(trial)][at], surprises))
            notes = {provider: device} if device else {}
            notes |= {} if provider in ON_HOST else {f"{provider} cases": selection}
            replace_findings(record, provider, outcomes, notes, is_partial=bool(arguments.format or arguments.only))
            print(f"{len(trials)} cases on {provider}.")
        record.environment.update({name: version for each in suites for name, version in each.ENVIRONMENT.items()})
        if group[0] in ON_HOST:
            record.environment["CPU"] = f"{platform.machine()} with {current_target().name}"
        publish(record)
    print(*surprises, f"{len(surprises)} results are failures with no known reason.", sep="\n")
    return bool(surprises)


def current_record():
    return read_record() if SHIPPED.exists() else Record({}, {})


def publish(record):
    write_record(record)
    PAGES.mkdir(exist_ok=True)
    for name, text in render_pages(record).items():
        (PAGES / name).write_text(text)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except UnsupportedError as error:
        sys.exit(str(error))
