"""What `tdreduce average` writes is loaded by safetensors, torch and tensordict."""

import json

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, load_model, save_file, save_model
from tensordict import TensorDict, from_safetensors, to_safetensors
from torch.testing import assert_close


@pytest.fixture
def tdreduce(build_dir, run, tmp_path):
    binary = build_dir / "bin" / "tdreduce"
    return lambda arguments: run(binary, *arguments.split(), "--local", cwd=tmp_path)


def trained(steps):
    torch.manual_seed(steps)
    model = torch.nn.Sequential(torch.nn.Linear(30, 20), torch.nn.BatchNorm1d(20))
    for _ in range(steps):
        model(torch.randn(8, 30))
    return model


def test_a_module_loads_the_average_of_its_checkpoints(tdreduce, tmp_path):
    a, b = trained(2), trained(6)
    save_model(a, tmp_path / "a.safetensors", {"format": "pt"})
    save_model(b, tmp_path / "b.safetensors", {"format": "pt"})
    tdreduce("average a.safetensors b.safetensors --weights 1,3 -o soup.safetensors")
    soup = trained(0)
    load_model(soup, tmp_path / "soup.safetensors", strict=True)
    assert safe_open(tmp_path / "soup.safetensors", "pt").metadata() == {"format": "pt"}
    for key, actual in load_file(tmp_path / "soup.safetensors").items():
        x, y = a.state_dict()[key], b.state_dict()[key]
        assert_close(actual, ((x.double() + 3 * y.double()) / 4).to(x.dtype), rtol=0, atol=0)
    assert soup[1].num_batches_tracked == 5

    for row in json.loads(tdreduce("diff a.safetensors b.safetensors --atol inf --json")):
        x, y = (model.state_dict()[row["key"]].double().flatten() for model in (a, b))
        assert row["max_abs"] == (x - y).abs().max()
        if x.any():
            cosine, relative = torch.cosine_similarity(x, y, 0), (x - y).norm() / x.norm()
            assert row["cosine"] == pytest.approx(cosine.item(), rel=1e-12)
            assert row["relative_norm"] == pytest.approx(relative.item(), rel=1e-12)


# These means are exact in float32, so torch too rounds them only once.
def test_narrow_floats_keep_their_dtype(tdreduce, tmp_path):
    forms = ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"]
    names = ["bfloat16", "float16", *(f"float8_{form}" for form in forms)]
    torch.manual_seed(0)
    a, b = (
        {name: (1 + 230 * torch.rand(40, 50)).to(getattr(torch, name)) for name in names}
        for _ in range(2)
    )
    save_file(a, tmp_path / "a")
    save_file(b, tmp_path / "b")
    tdreduce("average a b -o soup.safetensors")
    soup = load_file(tmp_path / "soup.safetensors")
    for name in names:
        expected = ((a[name].float() + b[name].float()) / 2).to(a[name].dtype)
        assert soup[name].dtype == expected.dtype
        assert torch.equal(soup[name].float(), expected.float()), name


def test_a_tensordict_keeps_its_structure(tdreduce, tmp_path):
    td = TensorDict({"obs": {"x": torch.rand(4, 3)}, "n": torch.arange(4)}, [4], names=["t"])
    to_safetensors(td, tmp_path / "a.safetensors")
    to_safetensors(3 * td, tmp_path / "b.safetensors")
    tdreduce("average a.safetensors b.safetensors -o soup.safetensors")
    soup = from_safetensors(tmp_path / "soup.safetensors")
    assert (soup.batch_size, soup.names) == (td.batch_size, td.names)
    assert_close(soup.to_dict(), (2 * td).to_dict())
