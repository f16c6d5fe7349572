"""The examples in docs/commands.md, docs/batches.md and docs/service.md."""

import re
import shutil
from pathlib import Path

from commands import DIGITS, opweave_in

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL))


def test_every_command_in_the_manual_succeeds(tmp_path):
    folder, lines = shutil.copytree(DIGITS, tmp_path / "digits"), blocks("commands.md", "sh").splitlines()
    assert {line.split()[1] for line in lines} == {"run", "check", "bench", "profile", "compare", "ops"}
    for line in lines:
        finished = opweave_in(folder, line.removeprefix("opweave "))
        assert (finished.code, finished.err) == (0, "") and finished.out, line


def test_the_batches_page_prints_what_it_says(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(code := blocks("batches.md", "python"), {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print.*  # (.*)", code) != []


def test_the_service_pages_example_gives_an_answer(monkeypatch):
    monkeypatch.chdir(ROOT)
    exec(blocks("service.md", "python").replace("timeout=1.0", "timeout=60"), names := {})
    assert names["results"]["probabilities"].shape[1] == 10
