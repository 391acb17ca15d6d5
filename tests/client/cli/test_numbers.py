"""Numbers are not changed by the way they are typed or printed."""

import json
import math

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

USAGE = 2
NORM = pytest.approx(300 * math.sqrt(100_000), rel=1e-7)


@pytest.fixture(params=[np.float16, ml_dtypes.bfloat16])
def half(request, tmp_path):
    """The dtype of `w` in the files `halves`, and `mixed`, which has other dtypes too."""
    w = np.full(100_000, 300, request.param)
    save_file({"w": w}, tmp_path / "halves")
    save_file({"w": w, "n": np.array([2**53 + 1]), "d": np.array([0.1])}, tmp_path / "mixed")
    return request.param


@pytest.mark.parametrize("name", ["halves", "mixed"])
def test_a_result_as_text_is_not_narrowed_to_16_bits(cli, tmp_path, half, name):
    got = cli.json(f"norm,sum,count {name}")
    assert (got["norm"]["w"], got["sum"]["w"], got["count"]["w"]) == (NORM, 3e7, 100_000)
    if name == "mixed":
        assert (got["sum"]["n"], got["sum"]["d"]) == (2**53 + 1, 0.1)
    assert " float32  94868.33\n" in cli.text(f"norm {name}")
    assert cli.json(f"cumsum {name}")["w"][-1] == 3e7
    cli.text(f"norm {name} -o out.json")
    assert json.loads((tmp_path / "out.json").read_text())["w"] == NORM
    cli.text(f"norm {name} -o a.partial")
    assert cli.json("merge a.partial")["w"] == NORM
    assert cli.json(f"describe {name} --select w")[0]["dtype"] == np.dtype(half).name


def test_a_saved_result_keeps_its_dtype_and_dtype_is_obeyed(cli, tmp_path, half):
    cli.text("mean halves -o a.partial")
    for command in ["mean mixed", "merge a.partial"]:
        cli.text(f"{command} -o out.safetensors")
        assert load_file(tmp_path / "out.safetensors")["w"].dtype == half
    assert cli.json("norm halves --dtype float16") == {"w": math.inf}


def test_segments_and_scatters_are_not_narrowed_either(cli, tmp_path):
    np.savez(tmp_path / "in.npz", x=np.float16([60_000, 60_000]), i=[0, 0])
    assert cli.json("segment_reduce in.npz --index i") == {"x": [120_000]}
    got = cli.json("scatter_reduce in.npz --index i --src x --select x")
    assert got == {"x": [180_000, 60_000]}


def test_leading_zeros_do_not_mean_octal(cli):
    text = b'{"x": [1], "i": [0]}'
    assert len(cli.json("segment_reduce --index i --num-segments 010", stdin=text)["x"]) == 10
    deep = json.dumps({"x": np.ones([1] * 10 + [2]).tolist()}).encode()
    assert np.ndim(cli.json("sum --batch-dims 010 --dim feature", stdin=deep)["x"]) == 10
    key = "a.b.c.d.e.f.g.h.i.j"
    assert cli.json("sum --group-depth 010", stdin=json.dumps({f"{key}.k": 1}).encode()) == {key: 1}
    assert cli.json("norm --p +01 --threads 09 --timeout 060", stdin=b"[3, -4]") == 7


@pytest.mark.parametrize(
    "option",
    [
        "--batch-dims 0x1",
        "--batch-dims 4294967297",
        "--group-depth 1.5",
        "--group-depth 9223372036854775808",
        "--retries 1,000",
        "--timeout 5s",
        "--p 1e400",
        "--p 1e-400",
        "--correction 0,5",
        "--fill-value 1e400",
        "--fill-value -9223372036854775809",
    ],
)
def test_what_is_not_such_a_number_is_refused(cli, option):
    name, value = option.split()
    assert f'{name} is "{value}"' in cli.error(USAGE, f"norm,var {option}", stdin=b'{"x": [1]}')


@pytest.mark.parametrize(
    ("dtype", "typed", "value"),
    [
        ("i8", str(2**53 + 1), 2**53 + 1),
        ("i8", "9007199254740993.0", 2**53 + 1),
        ("i8", str(2**63 - 1), 2**63 - 1),
        ("i8", str(-(2**63) + 1), -(2**63) + 1),
        ("u8", str(2**64 - 1), 2**64 - 1),
        ("i8", "010", 10),
        ("f8", "0.1", 0.1),
        ("f8", "-inf", -math.inf),
        ("f8", str(2**70), 2.0**70),
    ],
)
def test_a_fill_value_is_exact(cli, tmp_path, dtype, typed, value):
    np.savez(tmp_path / "in.npz", x=np.array([7], dtype), i=[1])
    command = f"segment_reduce in.npz --index i --reduce max,count --fill-value {typed}"
    expected = {"max": {"x": [value, 7]}, "count": {"x": [0, 1]}}
    assert cli.json(command) == expected
    cli.text(f"{command} -o a.partial")
    assert cli.json("merge a.partial") == expected


def test_a_fill_value_reaches_a_running_extremum_beside_other_ops(cli):
    text = b'{"x": [5, 1, 2], "m": [0, 1, 1]}'
    got = cli.json("cummax,cumsum,max --mask m --fill-value -7", stdin=text)
    assert got == {"cummax": {"x": [-7, 1, 2]}, "cumsum": {"x": [0, 1, 3]}, "max": {"x": 2}}


def test_merge_takes_a_fill_value_for_partials_without_one(cli):
    np.savez(cli.folder / "rows.npz", x=np.int64([1, 2]), index=np.int64([0, 2]))
    cli.text("segment_reduce rows.npz --reduce amax --index index -o bare.partial")
    assert cli.json("merge bare.partial --fill-value=-7") == {"x": [1, -7, 2]}
