from dataclasses import replace

import numpy as np
import pytest
import random_programs
from random_graphs import check

from opweave.ir.prims.elementwise import FUNCTIONS


@pytest.mark.parametrize("seed", range(50))
def test_providers_agree_with_each_other_and_with_onnxruntime(seed, tiling):
    check(seed)


@pytest.mark.parametrize("seed", range(80))
def test_a_program_gives_its_formats_own_answer(seed):
    random_programs.check(seed)


def test_a_failure_is_shrunk_to_the_step_at_fault(monkeypatch):
    programs = {
        seed: [step.op for step in random_programs.program(seed)]
        for seed in range(0, 500, len(random_programs.FORMATS))
    }
    seed = next(seed for seed, ops in programs.items() if len(ops) > 6 and "tanh" in ops[2:-2])
    monkeypatch.setitem(FUNCTIONS, "tanh", replace(FUNCTIONS["tanh"], reference=np.exp))
    with pytest.raises(AssertionError, match=r"reference: .*\n  0: feed.*\n  1: tanh.*$"):
        random_programs.check(seed)
