import re
import subprocess
import sys
from pathlib import Path

import opweave.frontends.onnx.operators  # noqa: F401
from opweave.frontends.registry import TRANSLATIONS

ROOT = Path(__file__).parent.parent


def test_the_listed_operators_are_the_registered_ones():
    sections = re.findall(r"### (\S+)\n\n(.*?)\n\n", (ROOT / "docs" / "onnx.md").read_text(), re.DOTALL)
    listed = {(domain, name) for domain, names in sections for name in re.findall(r"\w+", names)}
    assert listed == {(domain or "ai.onnx", name) for _, domain, name in TRANSLATIONS}


def test_the_readme_code_runs():
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert "\n2\n" in subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
