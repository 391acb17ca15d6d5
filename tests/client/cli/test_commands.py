"""Options, tables, describe, info and exit codes."""

import json
import math
import re
import shutil

import numpy as np
import pytest

USAGE, BAD_INPUT, REFUSED, CANNOT_WRITE = 2, 3, 4, 8
X = np.random.default_rng(1).normal(size=(4, 3, 5))
Y = np.random.default_rng(2).normal(size=(4, 3))


@pytest.fixture(autouse=True)
def _files(tmp_path):
    np.save(tmp_path / "x.npy", X)
    (tmp_path / "d.json").write_text(json.dumps({"obs": {"x": X.tolist()}, "y": Y.tolist()}))


def nested(function):
    return {"obs": {"x": function(X)}, "y": function(Y)}


RESULTS = {
    "mean x.npy": X.mean(),
    "mean --dim 0,2 x.npy --keepdim": X.mean((0, 2), keepdims=True),
    "sum x.npy --axis 0 --axis -1": X.sum((0, -1)),
    "argmax x.npy --dim=-2": X.argmax(-2),
    "histogram d.json": nested(lambda x: np.histogram(x)[0]),
    "histogram x.npy --bins=-1,0,0.5": np.histogram(X, [-1, 0, 0.5])[0],
    "histogram,edges x.npy --bins 4 --range -1,1": dict(
        zip(["histogram", "edges"], np.histogram(X, 4, (-1, 1)), strict=True)
    ),
    "topk,argtopk x.npy --k 2 --dim 0 --smallest": {
        "topk": np.sort(X, 0)[:2],
        "argtopk": np.argsort(X, 0)[:2],
    },
    "median,quantile x.npy --approx --q 0.1": {
        "median": np.median(X),
        "quantile": np.quantile(X, 0.1),
    },
    "cov,corrcoef x.npy --dim 0,1": {
        "cov": np.cov(X.reshape(-1, X.shape[-1]).T),
        "corrcoef": np.corrcoef(X.reshape(-1, X.shape[-1]).T),
    },
    "var,mean,norm x.npy --dim 0 --correction 0 --p inf --device cpu": {
        "var": X.var(0),
        "mean": X.mean(0),
        "norm": abs(X).max(0),
    },
    "min,max x.npy": {"min": X.min(), "max": X.max()},
    "std d.json --dim -1": nested(lambda a: a.std(-1, ddof=1)),
    "sum d.json --batch-dims 2 --dim -1": nested(lambda a: a.sum(1)),
    "sum d.json --batch-dims 2 --leaf-dim -1": nested(lambda a: a.sum(-1)),
    "sum d.json --batch-dims 2 --dim batch": nested(lambda a: a.sum((0, 1))),
    "sum d.json --batch-dims 1 --dim feature": nested(lambda a: a.reshape(4, -1).sum(1)),
    "var d.json --across-leaves": np.concatenate([X.ravel(), Y.ravel()]).var(ddof=1),
    "sum d.json --select obs --batch-dims 1 --dim -1 --across-leaves": X.sum(-1),
    "sum d.json --batch-dims 1 --dim 1 --select y --group-depth 1": {"y": Y.sum(1)},
    "logsumexp,sum d.json --batch-dims 1": {
        "logsumexp": nested(lambda a: np.logaddexp.reduce(a, 0)),
        "sum": nested(np.sum),
    },
    "logsumexp d.json --batch-dims 1 --dim all": nested(lambda a: np.logaddexp.reduce(a, None)),
    "logsumexp d.json --batch-dims 1 --across-leaves": np.logaddexp.reduce(np.append(X, Y)),
    "sum d.json --select obs": {"obs": {"x": X.sum()}},
    "sum --select *.x d.json --select y": nested(np.sum),
    "sum d.json --exclude obs.x": {"y": Y.sum()},
    "sum d.json --select y --key-prefix a_ --key-suffix _z": {"a_y_z": Y.sum()},
}


@pytest.mark.parametrize("arguments", RESULTS)
def test_options_agree_with_numpy(cli, assert_close, arguments):
    assert_close(cli.json(arguments), RESULTS[arguments])


def test_dtype_rounds_the_result(cli, tmp_path):
    cli.text("sum x.npy --dtype float16 -o out.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), np.float16(X.sum()), strict=True)


def test_select_takes_whole_parts_of_a_flat_name(cli):
    text = b'{"layer.1.w": 1, "layer.10.w": 2, "a[0]": 3}'
    assert cli.json("sum --select layer.1 --select a[0]", stdin=text) == {"layer.1.w": 1, "a[0]": 3}


def test_only_star_and_question_mark_are_wildcards(cli):
    text = json.dumps({"a[0]": 1, "a0": 2, "a[0]x": 3, "b\\c": 4, "bc": 5}).encode()
    assert cli.json("sum --select a[0]", stdin=text) == {"a[0]": 1}
    assert cli.json(r"sum --exclude a[?]* --exclude 'b\c'", stdin=text) == {"a0": 2, "bc": 5}


def test_nan_names_agree_with_numpy(cli):
    values = [math.nan, 3, 1, math.nan, 8]
    ops = ["sum", "prod", "mean", "var", "std", "min", "max", "argmin", "argmax", "median"]
    expected = {f"nan{op}": getattr(np, f"nan{op}")(values) for op in ops}
    expected |= {"nanquantile": np.nanquantile(values, 0.25), "sum": math.nan}
    results = cli.json(f"{','.join(expected)} --q 0.25 --ddof 0", stdin=json.dumps(values).encode())
    assert results == pytest.approx(expected, rel=1e-12, nan_ok=True)


def test_a_mask_of_integers_must_hold_0_and_1(cli, tmp_path):
    assert cli.json("sum --mask m", stdin=b'{"x": [1, 2, 4], "m": [1, 0, 1]}') == {"x": 5}
    for dtype in ["u1", "i4", "i8"]:
        np.savez(tmp_path / "m.npz", arr_0=(X > 0).astype(dtype))
        command = "count x.npy --mask-file m.npz --mask arr_0"
        assert cli.json(command) == np.sum(X > 0)
        assert cli.json(f"{command} --validate-only")["results"]["shape"] == []
    message = cli.error(BAD_INPUT, "sum --mask m", stdin=b'{"x": [1, 2], "m": [1, 256]}')
    assert "the mask at [1] is 256; expected 0 or 1" in message


def test_keys_cannot_steer_a_terminal_or_pass_for_each_other(cli):
    keys = {"\x7f\u009b\u202e\U0001f600": 1, "\x1b": 2, "\\x1b": 3}
    printed = cli.text("sum --json", stdin=json.dumps(keys).encode())
    assert re.fullmatch(r"[ -~\n]+", printed)
    assert json.loads(printed) == keys
    rows = cli.text("sum", stdin=json.dumps(keys).encode()).splitlines()
    assert [row.split()[1] for row in rows[2:4]] == [r"\x1b", r"\\x1b"]


def test_null_is_a_missing_value(cli):
    assert math.isnan(cli.json("mean -", stdin=b"[1, null, 4]"))
    assert cli.json("mean --skip-nan", stdin=b"[1, null, 4]") == 2.5


def test_the_table_is_aligned_escaped_and_cut_short(cli):
    values = {"層": [[1, 2]], "a\x1b[2J\n\u009b": [[0.5]], "long": [list(range(1000))]}
    assert cli.text("sum --dim 0", stdin=json.dumps(values).encode()).splitlines() == [
        "op   key                 shape   dtype    values",
        "sum  層                  [2]     int64    [1, 2]",
        r"sum  a\x1b[2J\n\xc2\x9b  [1]     float64  [0.5]",
        f"sum  long                [1000]  int64    [{', '.join(map(str, range(17)))}, ...]",
        "device: cpu",
    ]


def test_validate_only_gives_shapes_and_the_workspace(cli):
    plan = cli.json("var d.json --dim 0 --validate-only")
    assert plan["results"] == nested(lambda a: {"shape": list(a.shape[1:]), "dtype": "float64"})
    assert plan["workspace_bytes"] >= 0
    assert re.search(r"var +\[\] +float64\nworkspace: ", cli.text("var x.npy --validate-only"))


@pytest.mark.parametrize("saver", [np.save, np.savez, np.savez_compressed])
def test_describe_agrees_with_numpy(cli, tmp_path, saver):
    array = (X + 100).astype("f2")
    with (tmp_path / "saved").open("wb") as file:
        saver(file, array)
    wide = array.astype("f8")
    assert cli.json("describe saved") == [
        {
            "key": "" if saver is np.save else "arr_0",
            "shape": [4, 3, 5],
            "dtype": "float16",
            "count": 60,
            "mean": pytest.approx(wide.mean(), rel=1e-12),
            "std": pytest.approx(wide.std(ddof=1), rel=1e-12),
            "min": pytest.approx(wide.min(), rel=1e-7),
            "max": pytest.approx(wide.max(), rel=1e-7),
            "count_nonfinite": 0,
        }
    ]


def test_describe_takes_empty_and_missing_values(cli):
    text = b'{"none": [], "a": {"b": [1, null, 3]}, "ok": [true, false]}'
    assert cli.text("describe --skip-nan --ddof 0", stdin=text).splitlines() == [
        "key   shape  dtype    count  mean  std    min   max  nonfinite",
        "none  [0]    float64      0     -    -      -     -          0",
        "a.b   [3]    float64      2     2    1      1     3          1",
        "ok    [2]    bool         2   0.5  0.5  false  true          0",
        "device: cpu",
    ]
    assert cli.json("describe", stdin=b"[]")[0]["min"] is None


def test_info_and_version(cli, server):
    cli.address = server.address
    info = cli.json("info")
    assert cli.text("--version") == f"tdreduce {info['version']}\n"
    assert info["devices"][0]["device"] == "cpu"
    assert info["limits"]["max_rank"] == 32
    assert re.search(r"^max_rank +32$", cli.text("info"), re.MULTILINE)
    words = re.findall(r"\w+", cli.text("--help"))
    assert set(info["ops"]) <= set(words)


ERRORS = {
    "": (USAGE, "COMMAND"),
    "avg x.npy": (USAGE, 'unknown op or command "avg"'),
    "sum,sum x.npy": (USAGE, "twice"),
    "sum x.npy --dim first": (USAGE, "not a list of dims"),
    "sum d.json --dim feature": (USAGE, "needs --batch-dims"),
    "sum x.npy --correction 0": (USAGE, "only to var, std and cov"),
    "sum x.npy --p 1": (USAGE, "only to norm"),
    "sum x.npy --dtype float": (USAGE, "float32"),
    "sum x.npy --device tpu": (USAGE, "cuda"),
    "sum x.npy --output out.csv": (USAGE, ".safetensors"),
    "sum x.npy --timeout nan": (USAGE, "more than 0"),
    "describe x.npy --dim 0": (USAGE, "describe takes no --dim"),
    "info x.npy": (USAGE, "info takes no FILE"),
    "sum missing.npy": (BAD_INPUT, "missing.npy: No such file"),
    "sum .": (BAD_INPUT, "is a folder with no TensorDict"),
    "sum d.json --select z": (BAD_INPUT, 'no key matches --select "z"'),
    "sum d.json --batch-dims 3": (BAD_INPUT, 'key "y": shape [4, 3] does not begin with'),
    "sum d.json --dim 2": (REFUSED, 'key "y"'),
    "sum x.npy --device cuda": (REFUSED, ""),
    "sum x.npy -o missing/out.npy": (CANNOT_WRITE, "missing/out.npy: No such file"),
    "sum d.json -o out.npy": (CANNOT_WRITE, "holds one tensor"),
}


@pytest.mark.parametrize("arguments", ERRORS)
def test_each_kind_of_error_has_its_exit_code(cli, arguments):
    code, cause = ERRORS[arguments]
    assert cause in cli.error(code, arguments)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("segment-reduce --index g", "segment_reduce"),
        ("scatter --src s", "scatter_reduce"),
        ("descibe", "describe"),
        ("sum,maen", "mean"),
        ("Mean", "mean"),
        ("variance", "var"),
        ("nanmaen", "nanmean"),
        ("segment_reduce --index g --reduce cuont", "count"),
    ],
)
def test_an_unknown_name_gets_the_nearest(cli, typed, meant):
    assert re.search(f"unknown op or command .*; did you mean {meant}\\?", cli.error(USAGE, typed))


@pytest.mark.parametrize(
    "option",
    ["", "--tls-ca", "--token-file", "--timeout", "--correction", "--fill-value", "--output"],
)
def test_an_unset_variable_does_not_pass_for_a_default(cli, option):
    message = cli.error(USAGE, f"var x.npy {option} ''", stdin=b"[1, 2]")
    assert f"{option or 'FILE'} is empty" in message


def test_a_key_may_be_empty(cli):
    assert cli.json("sum --select '' --key-prefix ''", stdin=b'{"": [1, 2], "a": 1}') == {"": 3}


def test_the_manual_shows_what_is_printed(cli, root, tmp_path):
    shutil.copy(root / "client" / "examples" / "sample.json", tmp_path)
    manual = (root / "docs" / "cli.md").read_text()
    sessions = re.findall(r"```console\n(.*?)```", manual, re.DOTALL)
    examples = "".join(sessions).split("$ tdreduce ")[1:]
    assert examples
    for example in examples:
        arguments, _, printed = example.partition("\n")
        assert cli.text(arguments).strip() == printed.strip()
