"""What `tdreduce histogram` draws. `describe` is compared with Python's, in test_describe.py."""

import json

import numpy as np
import pytest

FULL = "█" * 48


def drawn(cli, arguments):
    *lines, device = cli.text(f"histogram {arguments}").splitlines()
    assert device == "device: cpu"
    return lines


@pytest.mark.parametrize(
    ("x", "options", "lines"),
    [
        (
            np.repeat([0.0, 1, 3], [1000, 500, 1]),
            "--bins 4",
            [
                f"[0, 0.75)    1000  {FULL}",
                f"[0.75, 1.5)   500  {FULL[:24]}",
                "[1.5, 2.25)     0",
                "[2.25, 3]       1  ▏",
            ],
        ),
        (
            [np.nan, 1, np.inf, 3],
            "--bins 1",
            [f"[1, 3]  2  {FULL}", "NaN or infinite, and so in no bin: 2"],
        ),
        ([np.nan], "", ["no element lies in a bin", "NaN or infinite, and so in no bin: 1"]),
        (np.zeros(0), "", ["no element lies in a bin"]),
        (2.0, "--bins 1", [f"[1.5, 2.5]  1  {FULL}"]),
        (0, "", [f"0  1  {FULL}"]),
        ([True, False, True], "", [f"false  1  {FULL[:24]}", f"true   2  {FULL}"]),
        ([-3, 1, 2, 2], "--bins 2", [f"[-3, -1]  1  {FULL[:16]}", f"[0, 2]    3  {FULL}"]),
        ([2**53 + 2, 2**53], "--bins 1", [f"[9007199254740992, 9007199254740994]  2  {FULL}"]),
        ([1.7e9, 1.7e9 + 1], "--bins 1", [f"[1700000000, 1700000001]  2  {FULL}"]),
        ([-np.inf, 5], "--bins=-inf,0,inf", [f"[-inf, 0)  1  {FULL}", f"[0, inf]   1  {FULL}"]),
        ([0.5, 1.5], "--bins 1 --weights-file x.npy", [f"[0.5, 1.5]  2  {FULL}"]),
        (
            [[0.0, 0, 3], [1, 3, 3]],
            "--bins 3 --dim 1",
            ["3 bins from 0 to 3", "[0]  3  █·▄", "[1]  3  ·▄█"],
        ),
    ],
)
def test_bars(cli, x, options, lines):
    cli.save(x=x)
    assert drawn(cli, f"x.npy {options}") == lines


def test_only_the_first_cells_are_drawn(cli):
    cli.save(x=np.ones((3, 100)))
    lines = drawn(cli, "x.npy --dim 0")
    assert (len(lines), lines[-1]) == (66, "and 36 more; --json gives all")


def test_each_tensor_is_drawn_under_its_key_which_stays_text(cli, tmp_path):
    (tmp_path / "d.json").write_text(json.dumps({"a\x1b[2J\n\u202e\u200f\\": [1], "b": {"c": [2]}}))
    key = r"a\x1b[2J\n\xe2\x80\xae\xe2\x80\x8f\\"
    assert drawn(cli, "d.json") == [key, f"1  1  {FULL}", "", "b.c", f"2  1  {FULL}"]
    assert drawn(cli, "d.json --across-leaves") == [f"1  1  {FULL}", f"2  1  {FULL}"]
    assert cli.text("describe d.json --histogram").splitlines()[1].startswith(key)


def test_counts_and_edges_of_half_precision_keep_their_dtypes(cli):
    cli.save(x=np.float16([0, 1, 1]))
    printed = cli.text("histogram,edges x.npy --bins 0,0.1234567890123,1 --json")
    assert json.loads(printed, parse_float=str) == {
        "histogram": [1, 2],
        "edges": ["0.0", "0.1234567890123", "1.0"],
    }


def test_describe_sorts_by_what_was_asked_for(cli, tmp_path):
    np.savez(tmp_path / "x.npz", a=[0, 0, 9], b=[0, 1, 2], c=[2, 2, 2])
    for column, order in [("zeros", "cba"), ("50%", "abc"), ("100%", "bca")]:
        rows = cli.json(f"describe x.npz --zeros --quantiles 0.5,1 --sort {column}")
        assert "".join(row["key"] for row in rows) == order


def test_errors(cli):
    cli.save(x=[1.0])
    assert "not their edges" in cli.error(2, "describe x.npy --bins 0,1")
    assert "from 0 to 1" in cli.error(2, "describe x.npy --quantiles 50")
    assert "unknown --sort" in cli.error(2, "describe x.npy --sort zeros")
    assert "takes no --zeros" in cli.error(2, "sum x.npy --zeros")
    assert "edges must increase" in cli.error(4, "histogram x.npy --bins 0,2,1")
    assert "k is 2" in cli.error(4, "topk x.npy --k 2")
    assert "give a range" in cli.error(4, "histogram x.npy -o x.partial")
    for name, span in {"a": "0,1", "b": "0,2"}.items():
        cli.text(f"histogram x.npy --range {span} -o {name}.partial")
    assert "edges" in cli.error(4, "merge a.partial b.partial")
