import json
import math
import pickle
from html.parser import HTMLParser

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


def test_keys_stay_text(client):
    key = '<img src=x onerror="a()">&amp;\x1b[2J\n\u202e'
    description = client.describe({key: [1]})
    shown = '<img src=x onerror="a()">&amp;\\x1b[2J\\n\\u202e'
    assert list(description) == [key]
    assert str(description).splitlines()[1].startswith(shown)
    tags, texts, page = set(), [], HTMLParser()
    page.handle_starttag, page.handle_data = lambda tag, _: tags.add(tag), texts.append
    page.feed(description._repr_html_())
    assert tags == {"table", "thead", "tbody", "tr", "th", "td"}
    assert shown in texts


def test_dask_arrays_are_computed(client):
    assert client.describe({"x": da.arange(9, chunks=4)})["x"]["mean"] == 4


def test_two_tensors_with_one_name_are_refused(client):
    with pytest.raises(tdreduce.InvalidArgumentError, match="two tensors.*'a.b'"):
        client.describe({"a.b": 1, "a": {"b": 2}})
