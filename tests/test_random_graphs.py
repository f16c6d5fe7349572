import pytest
from random_graphs import check


@pytest.mark.parametrize("seed", range(120))
def test_providers_agree_with_each_other_and_with_onnxruntime(seed, tiling):
    check(seed)
