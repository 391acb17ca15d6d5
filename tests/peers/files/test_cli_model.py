"""`tdreduce describe` on a real checkpoint agrees with NumPy."""

import json
import subprocess

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file


def test_describe_all_minilm(build_dir, server):
    path = hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    command = [build_dir / "bin" / "tdreduce", "describe", path, "--json", "-s", server.address]
    rows = json.loads(subprocess.check_output(command, timeout=120))
    weights = load_file(path)
    assert sorted(row["key"] for row in rows) == sorted(weights)
    for row in rows:
        array = weights[row["key"]]
        wide = array.astype(np.float64)
        assert (row["shape"], row["dtype"]) == (list(array.shape), array.dtype.name)
        assert row["count"] == array.size
        assert row["count_nonfinite"] == np.sum(~np.isfinite(array))
        assert row["mean"] == pytest.approx(wide.mean(), rel=0, abs=1e-13 * abs(wide).mean())
        assert row["std"] == pytest.approx(wide.std(ddof=1), rel=1e-12)
        assert np.array([row["min"], row["max"]], array.dtype).tolist() == [wide.min(), wide.max()]
