"""`describe`: its numbers against NumPy, its table against the CLI's, and its pictures."""

import json
import math
import pickle
from html.parser import HTMLParser
from xml.etree import ElementTree

import dask.array as da
import numpy as np
import pytest

import tdreduce

DATA = {
    "w": np.float16([[1, 2], [4, 1001]]),
    "ids": np.array([2**62 + 1, -5]),
    "done": np.array([True, False, False]),
    "holes": np.array([1.0, np.nan, 4.0, -np.inf]),
    "void": np.array([np.nan]),
    "empty": np.zeros((0, 3), np.int32),
    "labels": np.arange(210) % 21,
    "narrow": np.float32([0.1, 0.75, 0.75, 0]),
    "名前\\": np.array(1e-7),
}


def test_the_statistics_are_numpys_in_float64(client):
    description = client.describe({"model": DATA, "name": "text"})
    assert list(description) == [f"model.{key}" for key in DATA]
    w = DATA["w"].astype(float)
    assert description["model.w"] == pytest.approx(
        {"count": 4, "mean": 252, "std": w.std(ddof=1), "min": 1, "max": 1001, "count_nonfinite": 0}
    )
    assert description["model.ids"]["max"] == 2**62 + 1
    assert list(description["model.empty"].values()) == [0, None, None, None, None, 0]
    assert client.describe([1, 3], correction=0)[""]["std"] == 1
    skipped = client.describe(DATA, skip_nan=True)
    assert (skipped["holes"]["count"], skipped["holes"]["count_nonfinite"]) == (3, 2)
    assert math.isnan(skipped["void"]["min"])
    assert repr(pickle.loads(pickle.dumps(description))) == repr(description)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ([], {}),
        (["--skip-nan", "--correction", "0"], {"skip_nan": True, "correction": 0}),
        (
            ["--zeros", "--quantiles", "0.5,0.999,0.5", "--histogram"],
            {"zeros": True, "quantiles": [0.5, 0.999, 0.5], "histogram": True},
        ),
        (
            ["--skip-nan", "--q", "0.07", "--bins", "5"],
            {"skip_nan": True, "quantiles": 0.07, "bins": 5},
        ),
        (["--select", "*o*", "--exclude", "v?id"], {"select": "*o*", "exclude": "v?id"}),
    ],
)
def test_it_agrees_with_the_command(client, server, build_dir, run, tmp_path, flags, options):
    np.savez(tmp_path / "x.npz", **DATA)
    command = [build_dir / "bin/tdreduce", "describe", tmp_path / "x.npz", "-s", server.address]
    description = client.describe(DATA, **options)
    table = run(*command, *flags, env={"LC_ALL": "C.UTF-8"}, encoding="utf-8")
    assert repr(description).splitlines() == table.splitlines()[: len(description) + 1]
    rows = json.loads(run(*command, *flags, "--json"))
    for row, (key, own) in zip(rows, description.items(), strict=True):
        np.testing.assert_equal((key, own), (row["key"], {name: row[name] for name in own}))


def test_zeros_quantiles_and_histograms_are_numpys(client):
    x = np.random.default_rng(0).normal(size=(50, 20)).clip(0).astype(np.float32)
    holed = np.append(x, np.float32([np.nan, np.inf]))
    asked = {"zeros": True, "quantiles": [0.5, 0.999], "histogram": True}
    rows = client.describe({"x": x, "holed": holed, "none": x[:0]}, **asked)
    counts, edges = np.histogram(x, 16)
    for key in ("x", "holed"):
        assert rows[key]["zeros"] == (x == 0).sum()
        assert rows[key]["histogram"] == {"counts": counts.tolist(), "edges": edges.tolist()}
    assert rows["x"]["99.9%"] == pytest.approx(np.quantile(x.astype(float), 0.999), rel=1e-14)
    assert math.isnan(rows["holed"]["50%"])
    assert list(rows["none"].items())[6:] == [
        ("zeros", 0),
        ("50%", None),
        ("99.9%", None),
        ("histogram", None),
    ]
    skipped = client.describe(holed, skip_nan=True, **asked)[""]
    assert (skipped["zeros"], skipped["50%"]) == ((x == 0).sum(), np.nanmedian(holed))


LARGEST = np.finfo(float).max
PICTURES = {
    "a slope": (np.repeat(np.arange(4.0), [8, 4, 0, 2]), "█▄·▂"),
    "an outlier": (np.append(np.zeros(10_000), 1), "█··▁"),
    "NaN and infinities": (np.array([np.nan, -np.inf, 0, 1, 1, np.inf]), "▄··█"),
    "nothing finite": (np.array([np.nan, np.inf]), "-"),
    "no elements": (np.zeros((2, 0)), "-"),
    "one value": (np.full(3, 0.25), "··█·"),
    "one large value": (np.full(3, 2.0**100, np.float32), "··█·"),
    "all of float64": (np.array([-LARGEST, 1, LARGEST]), "█·██"),
    "one integer": (np.array(7), "█"),
    "bools": (np.array([False, True, True, True, True]), "▂█"),
    "few integers": (np.int8([-1, 1, 1]), "▄·█"),
    "flat integers": (np.arange(600) % 6, "████"),
}


def test_each_kind_of_tensor_is_drawn(client):
    table = repr(client.describe({key: x for key, (x, _) in PICTURES.items()}, bins=4))
    drawn = dict(zip(PICTURES, (row.split()[-1] for row in table.splitlines()[1:]), strict=True))
    assert drawn == {key: picture for key, (_, picture) in PICTURES.items()}


def test_a_notebook_gets_the_same_bars(client):
    page = ElementTree.fromstring(client.describe([0, 0, 0, 0, 2], bins=4)._repr_html_())
    bars = [(bar.findtext("title"), int(bar[-1].get("height"))) for bar in page.iter("g")]
    assert bars == [("0: 4", 20), ("1: 0", 0), ("2: 1", 5)]


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        ([1], {"quantiles": [50]}, "q is 50; expected a number from 0 to 1"),
        ([1], {"quantiles": True}, r"expected such as \[0.01"),
        ([1], {"bins": [0, 1]}, "bins must be a 64-bit integer"),
        ([1], {"bins": 0}, "bins is 0"),
        ([1], {"histogram": 8}, "histogram must be True or False"),
        (da.arange(4), {"histogram": True}, "two passes.*Dask"),
    ],
)
def test_bad_requests(client, data, options, cause):
    with pytest.raises(tdreduce.InvalidArgumentError, match=cause):
        client.describe(data, **options)


def test_keys_stay_text(client):
    key = '<img src=x onerror="a()">&amp;\x1b[2J\n\u202e'
    description = client.describe({key: [1]}, histogram=True)
    shown = '<img src=x onerror="a()">&amp;\\x1b[2J\\n\\u202e'
    assert list(description) == [key]
    assert str(description).splitlines()[1].startswith(shown)
    tags, texts, page = set(), [], HTMLParser()
    page.handle_starttag, page.handle_data = lambda tag, _: tags.add(tag), texts.append
    page.feed(description._repr_html_())
    assert tags == {"table", "thead", "tbody", "tr", "th", "td", "svg", "g", "title", "rect"}
    assert shown in texts


def test_dask_arrays_are_computed(client):
    assert client.describe({"x": da.arange(9, chunks=4)})["x"]["mean"] == 4


def test_two_tensors_with_one_name_are_refused(client):
    with pytest.raises(tdreduce.InvalidArgumentError, match="two tensors.*'a.b'"):
        client.describe({"a.b": 1, "a": {"b": 2}})
