"""Statistics of the all-MiniLM-L6-v2 checkpoint, against torch in float64."""

import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

OPS = ["mean", "std", "norm"]


@pytest.fixture(scope="module")
def weights():
    return load_file(hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors"))


def assert_within_one_ulp(result, op, x):
    expected = getattr(torch, op)(x.double())
    # Our dtype is float32, or float64 for an integer leaf, where torch's own error shows.
    rtol = max(torch.finfo(result.dtype).eps, 1e-14)
    torch.testing.assert_close(result.double(), expected, rtol=rtol, atol=0)


def test_each_tensor(client, weights):
    results = client.stats(weights, OPS)
    assert len(weights) > 100
    for op in OPS:
        for key, tensor in weights.items():
            assert_within_one_ulp(results[op][key], op, tensor)


def test_all_tensors_together(client, weights):
    joined = torch.cat([tensor.flatten().double() for tensor in weights.values()])
    for op, result in client.stats(weights, OPS, reduce=True).items():
        assert result.dtype == torch.float32
        assert_within_one_ulp(result, op, joined)
