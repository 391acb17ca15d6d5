"""The CLI reads what tensordict, torchrl, safetensors, huggingface_hub and pandas write."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from huggingface_hub import save_torch_state_dict
from safetensors.torch import load_file, save_file
from tensordict import NonTensorStack, TensorDict, lazy_stack, tensorclass, to_safetensors


@pytest.fixture
def cli(build_dir, run, tmp_path):
    def cli(*words, **options):
        return run(build_dir / "bin" / "tdreduce", "--local", *words, cwd=tmp_path, **options)

    return cli


@pytest.fixture
def computed(cli, tmp_path):
    """The results by their dotted names. Without an op they are the input itself."""

    def computed(*words, op=("amax", "--dim", "none")):
        cli(*op, *words, "-o", "out.safetensors")
        return load_file(tmp_path / "out.safetensors")

    return computed


def tensors_of(td):
    return dict(td.filter_non_tensor_data().flatten_keys(".").items())


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


SAVERS = {
    "folder": lambda td, path: td.memmap(path),
    "archive.tdz": lambda td, path: td.memmap(path),
    "consolidated.td": lambda td, path: td.consolidate(path),
    "batched.safetensors": to_safetensors,
}


def rollout():
    """Its keys need escaping, or are the names of tensordict's own fields."""
    torch.manual_seed(0)
    keys = ["obs", "a/b c%20é", "..", "type", "stack_dim"]
    dtypes = [torch.float32, torch.bfloat16, torch.int16, torch.bool, torch.float64]
    leaves = {k: (torch.rand(4, 2, 3) * 9).floor().to(t) for k, t in zip(keys, dtypes, strict=True)}
    inner = TensorDict({"reward": torch.rand(4, 2, 5, 1)}, [4, 2, 5])
    return TensorDict({**leaves, "next step": inner, "task": "push"}, [4, 2], names=["env", "time"])


@pytest.mark.parametrize("name", SAVERS)
def test_a_saved_tensordict_has_its_tensors_batch_size_and_names(cli, computed, tmp_path, name):
    td = rollout()
    SAVERS[name](td, tmp_path / name)
    assert_same(computed(name), tensors_of(td))
    floats = td.select("obs", "next step")
    for dim, expected in [
        ("-1", floats.mean(-1)),
        ("env", floats.mean(0)),
        ("feature", floats.mean("feature")),
        ("batch", floats.mean((0, 1))),
    ]:
        means = computed(name, "--select=obs", "--select=next step", op=("mean", "--dim", dim))
        torch.testing.assert_close(means, tensors_of(expected))
    assert {"key": "task", "skipped": "is not a tensor"} in json.loads(
        cli("describe", name, "--json")
    )


@pytest.mark.parametrize("name", SAVERS)
def test_empty_and_unsupported_tensors(cli, computed, tmp_path, name):
    td = TensorDict(x=torch.ones(2), none=torch.ones(2, 0), z=torch.ones(2) * 1j, batch_size=[2])
    SAVERS[name](td, tmp_path / name)
    assert "add --exclude z" in cli("sum", name, fails=True)
    assert_same(computed(name, "--exclude=z"), tensors_of(td.exclude("z")))


def test_saved_tensordicts_are_joined_with_their_batch_sizes(computed, tmp_path):
    td = rollout().select("obs")
    for name, save in SAVERS.items():
        save(td, tmp_path / name)
    for option, joined in [("--concat", torch.cat([td] * 4)), ("--stack", torch.stack([td] * 4))]:
        for dim in ["-1", "time"]:
            sums = computed(option, *SAVERS, op=("sum", "--dim", dim))
            assert_same(sums, tensors_of(joined.sum(-1)))


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("dim", [0, 1, 2])
def test_a_lazy_stack(computed, tmp_path, name, dim):
    members = [TensorDict({"n": {"x": torch.rand(3, 3, 3)}}, [3, 3]) for _ in range(11)]
    stack = lazy_stack(members, dim)
    SAVERS[name](stack, tmp_path / name)
    assert_same(computed(name), tensors_of(torch.stack(members, dim)))


def test_a_lazy_stack_that_is_ragged_or_was_saved_over_a_longer_one(cli, computed, tmp_path):
    members = [TensorDict(x=torch.rand(2), ragged=torch.rand(size)) for size in (1, 2, 3)]
    lazy_stack(members).memmap(tmp_path / "stack")
    lazy_stack(members[:2]).memmap(tmp_path / "stack")
    assert len(TensorDict.load_memmap(tmp_path / "stack")) == 2
    assert 'key "ragged": is not alike' in cli("sum", "stack", fails=True)
    expected = torch.stack([member["x"] for member in members[:2]])
    assert_same(computed("stack", "--select=x"), {"x": expected})


@tensorclass
class Step:
    obs: torch.Tensor
    note: object


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_tensorclass_is_read_and_its_pickles_are_not(computed, tmp_path):
    step = Step(torch.rand(3, 2), Trap(tmp_path / "unpickled"), batch_size=[3])
    td = TensorDict(step=step, words=NonTensorStack("a", "b", "c"), batch_size=[3])
    td.memmap(tmp_path / "saved")
    assert any(path.suffix in (".pickle", ".pkl") for path in tmp_path.rglob("*"))
    assert_same(computed("saved"), {"step.obs": step.obs})
    assert not (tmp_path / "unpickled").exists()


def test_an_archive_that_was_filled_in_place_or_deflated(computed, tmp_path):
    td = TensorDict(x=torch.rand(100), batch_size=[100])
    td.memmap_like(tmp_path / "filled.tdz").update_(td)
    assert_same(computed("filled.tdz"), tensors_of(td))
    td.memmap(tmp_path / "folder")
    shutil.make_archive(tmp_path / "deflated", "zip", tmp_path / "folder")
    assert_same(computed("deflated.zip"), tensors_of(td))


@pytest.fixture(scope="module")
def buffers(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("buffers")
    run(sys.executable, Path(__file__).with_name("save_replay_buffers.py"), cwd=folder)
    return folder


@pytest.mark.parametrize(
    "name",
    [
        "partly",
        "mapped",
        "wrapped",
        "trajectories",
        "environments",
        "wrapped_trajectories",
        "tensor",
        "pytree",
    ],
)
def test_only_the_filled_part_of_a_replay_buffer_is_read(computed, buffers, name):
    expected = {k: torch.from_numpy(v) for k, v in np.load(buffers / f"{name}.npz").items()}
    expected = {"amax": expected["x"]} if name == "tensor" else expected
    assert_same(computed(buffers / name), expected)
    assert_same(computed(buffers / name / "storage"), expected)
    if "obs" in expected:
        assert_same(computed(buffers / name / "storage/next")["reward"], expected["next.reward"])


def test_a_replay_buffer_whose_filled_part_is_in_doubt_is_refused(cli, buffers, tmp_path):
    shutil.copytree(buffers / "environments/storage", tmp_path / "alone")
    assert "may mean 3 or 6 rows" in cli("mean", "alone", fails=True)
    assert "default checkpointer" in cli("mean", buffers / "flat", fails=True)


def test_a_checkpoint_that_the_hub_has_sharded(computed, tmp_path):
    state = {f"layers.{i}.weight": torch.rand(8, 8) for i in range(12)}
    save_torch_state_dict(state, tmp_path, max_shard_size=800)
    assert len(list(tmp_path.glob("model-*.safetensors"))) == 4
    for path in [".", "model.safetensors.index.json", "model-*.safetensors"]:
        assert_same(computed(path), state)


@pytest.mark.parametrize("kind", ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"])
def test_float8(cli, tmp_path, kind):
    weight = torch.tensor([[1.0, 2.0], [4.0, 8.0]]).to(getattr(torch, f"float8_{kind}"))
    save_file({"w": weight}, tmp_path / "w.safetensors")
    TensorDict(w=weight).memmap(tmp_path / "folder")
    for path in ["w.safetensors", "folder"]:
        assert json.loads(cli("mean", path, "--json")) == {"w": 3.75}


def test_float4_is_skipped(cli, tmp_path):
    packed = torch.zeros(2, 1, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    save_file({"packed": packed, "scale": torch.ones(1)}, tmp_path / "w.safetensors")
    assert 'skipped key "packed": has the unsupported dtype "F4"' in cli(
        "describe", "w.safetensors"
    )
    assert "add --exclude packed" in cli("mean", "w.safetensors", fails=True)


FRAME = pd.DataFrame({"a": [1.5, None, 3.25], "b": [10, 20, 30], "c": [True, False, True]})
INDEXES = {
    "range": FRAME.index,
    "shuffled": [7, -3, 40],
    "text": ["x", "y", "z"],
    "dates": pd.date_range("2024-01-01", periods=3),
    "levels": pd.MultiIndex.from_tuples([(1, "a"), (1, "b"), (2, "a")]),
}


@pytest.mark.parametrize("orient", ["split", "table", "records", "lines"])
@pytest.mark.parametrize("index", INDEXES)
def test_a_frame_is_its_columns_whatever_its_index(computed, tmp_path, orient, index):
    options = {"orient": "records", "lines": True} if orient == "lines" else {"orient": orient}
    FRAME.set_axis(INDEXES[index]).to_json(tmp_path / "frame", date_format="iso", **options)
    assert_same(computed("frame"), {key: torch.tensor(FRAME[key].to_numpy()) for key in FRAME})


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
def test_the_rows_of_a_frame_are_matched_by_label(cli, tmp_path, orient):
    frame = pd.DataFrame({"x": [1.0, 2.0, 4.0]})
    weights = pd.Series([100, 10, 1], index=[2, 0, 1])
    frame.to_json(tmp_path / "frame.json", orient=orient)
    weights.to_json(tmp_path / "weights.json", orient="split")
    result = cli("sum", "frame.json", "--weights-file", "weights.json", "--json")
    assert json.loads(result) == {"x": (frame["x"] * weights).sum()}


@pytest.mark.parametrize("name", ["it's a table.csv", "table.csv.gz", "table.txt", "table.parquet"])
def test_the_command_that_is_advised_for_a_table_works(cli, tmp_path, name):
    frame = pd.DataFrame({"height": [1.0, 2.0, 4.5], "age": [10, 20, 30]})
    (frame.to_parquet if name.endswith("parquet") else frame.to_csv)(tmp_path / name, index=False)
    command = cli("mean", name, fails=True).partition("run: ")[2]
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    printed = subprocess.check_output(command, shell=True, cwd=tmp_path, env=env, text=True)
    assert "2.5" in next(line for line in printed.splitlines() if "height" in line).split()
