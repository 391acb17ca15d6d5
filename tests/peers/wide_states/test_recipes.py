"""The recipes of docs/recipes.md that merge sketches and covariances, on real data and models."""

import pydoc_data.topics

import gymnasium
import numpy as np
import pandas as pd
import pytest
import timm
import torch
import transformers
from numpy.testing import assert_allclose
from sklearn.datasets import load_sample_images

import tdreduce


def assert_ranks_near(estimates, samples, q, slack):
    """Each estimate lies between the exact quantiles q - slack and q + slack along dim 0."""
    low, high = np.quantile(samples, [q - slack, q + slack], axis=0)
    assert ((low <= estimates) & (estimates <= high)).all()


@pytest.fixture(scope="module")
def episodes(tmp_path_factory):
    """Each swings a pendulum with another strength, so that their quantiles differ."""
    folder, env = tmp_path_factory.mktemp("episodes"), gymnasium.make("Pendulum-v1")
    for number in range(24):
        observation, _ = env.reset(seed=number)
        steps = []
        for _ in range(200):
            action = np.float32([np.tanh(observation[2]) * (number / 16 - 1)])
            steps.append({"state": observation, "action": action})
            observation, steps[-1]["reward"], *_ = env.step(action)
        pd.DataFrame(steps).to_parquet(folder / f"shard{number % 3}-episode{number}.parquet")
    env.close()
    return folder


def test_normalisation_statistics_of_episodes_in_shards(client, episodes):
    ops = ["mean", "std", "min", "max", "quantile"]
    options = {"dim": 0, "q": [0.01, 0.99], "approx": True, "return_partial": True}
    shards = [tdreduce.open(episodes / f"shard{number}-*.parquet") for number in range(3)]
    stats = client.merge([client.stats(shard, ops, **options) for shard in shards])

    tables = [pd.read_parquet(path) for path in episodes.iterdir()]
    for key in ("state", "action", "reward"):
        each = np.array([table[key].tolist() for table in tables], np.float64)
        steps = np.concatenate(each)
        assert_allclose(stats["mean"][key], steps.mean(0), rtol=1e-6)
        assert_allclose(stats["std"][key], steps.std(0, ddof=1), rtol=1e-6)
        assert_allclose([stats["min"][key], stats["max"][key]], [steps.min(0), steps.max(0)])
        for q, estimates in zip(options["q"], stats["quantile"][key], strict=True):
            assert_ranks_near(estimates, steps, q, 1e-3)
        # The mean of the episodes' own quantiles, a common shortcut, fails the same check.
        with pytest.raises(AssertionError):
            assert_ranks_near(np.quantile(each, 0.01, axis=1).mean(0), steps, 0.01, 1e-3)


@pytest.fixture(scope="module")
def crops():
    """Normalised crops of two photographs, as [48, 3, 96, 96]."""
    photos = torch.from_numpy(np.stack(load_sample_images().images)) / 255
    return ((photos - 0.45) / 0.225).unfold(1, 96, 96).unfold(2, 96, 96).flatten(0, 2)


@torch.no_grad()
def test_calibration_of_resnet18_from_forward_hooks(client, crops):
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    layers = {name: model.get_submodule(name) for name in ("conv1", "layer1", "layer3")}
    running = client.accumulator(["max", "quantile"], q=0.9999, approx=True, dim=(0, 2, 3))
    for name, layer in layers.items():
        layer.register_forward_hook(lambda _, __, out, name=name: running.update({name: out.abs()}))
    seen = {name: [] for name in layers}
    for name, layer in layers.items():
        layer.register_forward_hook(lambda _, __, out, name=name: seen[name].append(out.abs()))
    for batch in crops.split(8):
        model(batch)
    limits = running.result()

    for name, outputs in seen.items():
        samples = torch.cat(outputs).movedim(1, -1).flatten(0, 2).numpy()
        assert limits["max"][name].tolist() == samples.max(0).tolist()
        assert_ranks_near(limits["quantile"][name].numpy(), samples, 0.9999, 2e-5)


@pytest.fixture(scope="module")
def embeddings():
    """Batches of embeddings, for sentences of Python's reference manual."""
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = transformers.BertTokenizer.from_pretrained(name)
    model = transformers.BertModel.from_pretrained(name)
    sentences = " ".join(pydoc_data.topics.topics.values()).split(". ")
    batches = []
    for first in range(0, 120, 25):
        tokens = tokenizer(
            sentences[first : first + 25],
            padding=True,
            truncation=True,
            max_length=24,
            return_tensors="pt",
        )
        with torch.no_grad():
            states = model(**tokens).last_hidden_state
        batches.append(tdreduce.mean(states, dim=1, mask=tokens["attention_mask"]))
    return batches


def test_covariance_of_streamed_embeddings(client, embeddings):
    stats = client.stream(iter(embeddings), ["mean", "cov"], dim=0, dtype="float64")

    joined = torch.cat(embeddings).double()
    assert joined.shape == (125, 384)
    torch.testing.assert_close(stats["mean"], joined.mean(0), rtol=0, atol=1e-15)
    torch.testing.assert_close(stats["cov"], joined.T.cov(), rtol=0, atol=1e-15)
