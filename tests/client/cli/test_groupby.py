"""groupby, and segments by offsets."""

import json

import numpy as np
import pytest

SALES = [("Zürich", 1), ("Bern", 2), ("Zürich", 4), ("a\x1b[2J", 8)]


@pytest.fixture
def files(cli, data_root):
    days = np.array(["2026-03-01T00:00:00.5", "1969-12-31T23:59:59.999", "NaT"], "M8[ms]")
    for folder in (cli.folder, data_root):
        (folder / "sales.json").write_text(json.dumps([{"city": c, "x": x} for c, x in SALES]))
        np.savez(folder / "log.npz", day=days[[0, 1, 0, 2]], x=np.arange(8).reshape(4, 2))
        np.save(folder / "ids.npy", [10**18, -3, 10**18, -3])
        np.savez(folder / "ragged.npz", x=[1, 2, 4], starts=[0, 0, 2, 3], bad=[0, 2, 1, 3])


@pytest.fixture(params=["local", "upload", "on_server"])
def route(request, cli, data_server, files):
    cli.address = None if request.param == "local" else data_server.address
    return "--on-server" if request.param == "on_server" else ""


def test_text_dates_and_numbers(cli, route):
    assert cli.json(f"groupby sales.json --by city --reduce mean,last {route}") == {
        "keys": ["Bern", "Zürich", "a\x1b[2J"],
        "mean": {"x": [2, 2.5, 8]},
        "last": {"x": [2, 4, 8]},
    }
    assert cli.json(f"groupby log.npz --by day {route}") == {
        "keys": ["NaT", "1969-12-31T23:59:59.999", "2026-03-01T00:00:00.500"],
        "sum": {"x": [[6, 7], [2, 3], [4, 6]]},
    }
    by_file = f"groupby log.npz --select x --by-file ids.npy --reduce first {route}"
    assert cli.json(by_file) == {"keys": [-3, 10**18], "first": {"x": [[2, 3], [0, 1]]}}


def test_quantiles(cli, route):
    command = f"groupby sales.json --by city --reduce median,quantile --q 0,1 {route}"
    assert cli.json(command) == {
        "keys": ["Bern", "Zürich", "a\x1b[2J"],
        "median": {"x": [2, 2.5, 8]},
        "quantile": {"x": [[2, 1, 8], [2, 4, 8]]},
    }


def test_offsets(cli, route):
    command = f"segment_reduce ragged.npz --select x {route} --offsets"
    assert cli.json(f"{command} starts") == {"x": [0, 3, 4]}
    assert "the offset at [2] is 1" in cli.error(4, f"{command} bad")


def test_the_table_has_a_row_for_each_group(cli, files):
    lines = cli.text("groupby sales.json --by city --reduce mean,count").splitlines()
    assert [line.split() for line in lines[:4]] == [
        ["city", "mean.x", "count.x"],
        ["Bern", "2", "1"],
        ["Zürich", "2.5", "2"],
        ["a\\x1b[2J", "8", "1"],
    ]
    assert "[Bern, Zürich," in cli.text("groupby sales.json --by city --reduce softmax")
    cli.save(many=np.arange(101))
    assert "101 groups in all" in cli.text("groupby many.npy --by-file many.npy")


@pytest.mark.parametrize("unit", ["Y", "M", "W", "D", "h", "m", "s", "us", "ns"])
def test_dates_are_spelled_as_by_numpy(cli, unit):
    days = np.array([-70, 0, 50]).astype(f"M8[{unit}]")
    cli.save(days=days, x=np.ones(3))
    assert cli.json("groupby x.npy --by-file days.npy")["keys"] == days.astype(str).tolist()


def test_output(cli, files):
    saved = cli.arrays("groupby sales.json --by city")
    texts = saved["keys"].view(f"S{saved['keys'].shape[1]}").ravel()
    assert (texts[1].decode(), saved["sum.x"].tolist()) == ("Zürich", [2, 5, 8])
    cli.text("groupby sales.json --by city -o out.json")
    assert json.loads((cli.folder / "out.json").read_text())["keys"][1] == "Zürich"


@pytest.mark.parametrize(
    ("command", "code", "cause"),
    [
        ("groupby sales.json", 2, "groupby needs --by or --by-file"),
        ("groupby sales.json --index city", 2, "groupby takes --by, and no --index"),
        ("segment_reduce sales.json --by city", 2, "takes --index, and no --by"),
        ("groupby sales.json --by town --select x", 3, "--by takes a key, and --by-file a file"),
        ("groupby ids.npy --by-file log.npz", 3, "has several tensors"),
        ("groupby sales.json --by city --num-segments 3", 4, "num_segments does not go with keys"),
        ("groupby sales.json --by city -o out.partial", 4, "have no partial result"),
        ("groupby ragged.npz --select x --by starts", 4, "has size 3, but there are 4 keys"),
    ],
)
def test_bad_input(cli, files, command, code, cause):
    assert cause in cli.error(code, command)
