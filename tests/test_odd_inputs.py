"""A few operators of each format. `python tests/odd_inputs.py` takes them all."""

import pytest
from conformance import ON_HOST, harness
from odd_inputs import odd_trials, verdict


@pytest.mark.parametrize(
    ("source_format", "operators"),
    [
        ("onnx", "Div|Gather|MaxPool|QuantizeLinear|ScatterND"),
        ("tflite", "FLOOR_DIV|GATHER|TRANSPOSE_CONV"),
        ("tensorflow", "GatherNd|Mod|TopKV2"),
    ],
)
def test_an_odd_feed_gives_the_formats_answer_or_an_error(source_format, operators):
    trials = odd_trials(source_format, f"^({operators})$", cases=1)
    verdicts = [
        (verdict(trial, each), str(trial), each) for trial in trials for each in harness.run_here(trial, ON_HOST)
    ]
    assert not [each for each in verdicts if each[0] == "unexplained"]
    assert {"the same answer", "both refuse"} <= {each[0] for each in verdicts}
