"""diff, average and sorted rows, in the program's own process and on a server."""

import json
import math
import subprocess
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

USAGE, BAD_INPUT, DIFFERS = 2, 3, 9
RANDOM = np.random.default_rng(0)
NAN, INF = math.nan, math.inf


@pytest.fixture(params=["local", "server"])
def anywhere(request):
    """Runs the test in the program's own process, and on the server with small messages."""
    if request.param == "server":
        request.getfixturevalue("small_messages")


@pytest.fixture
def save(tmp_path):
    def save(name, metadata=None, **arrays):
        save_file({key: np.array(x) for key, x in arrays.items()}, tmp_path / name, metadata)

    return save


def diff(cli, arguments="a b"):
    """The exit code, and the rows by their keys."""
    done = cli.run(f"diff {arguments} --json")
    assert done.returncode in (0, DIFFERS), done.stderr
    return done.returncode, {row.pop("key"): row for row in json.loads(done.stdout)}


def average(cli, arguments):
    cli.text(f"average {arguments} -o mean.safetensors", says="stacked")
    return load_file(cli.folder / "mean.safetensors")


@pytest.mark.usefixtures("anywhere")
def test_diff_agrees_with_numpy(cli, save):
    a = {
        "wide": RANDOM.normal(size=(700, 900)).astype("f4"),
        "half": RANDOM.normal(size=50).astype("f2"),
        "bytes": np.array([-128, 127, 3], "i1"),
        "unsigned": np.array([0, 200], "u1"),
        "flags": np.array([True, True, False]),
        "scalar": np.array(2.5),
    }
    b = {key: np.flip(x).copy() for key, x in a.items()}
    b |= {"wide": a["wide"].astype(ml_dtypes.bfloat16), "scalar": np.array(-4)}
    save("a", **a)
    save("b", **b)
    code, rows = diff(cli)
    assert (code, sorted(rows)) == (DIFFERS, sorted(a))
    for key, row in rows.items():
        x, y = a[key].astype("f8").ravel(), b[key].astype("f8").ravel()
        assert row["dtype"] == [a[key].dtype.name, b[key].dtype.name]
        assert row["max_abs"] == abs(x - y).max()
        norm = np.linalg.norm
        assert row["relative_norm"] == pytest.approx(norm(x - y) / norm(x), rel=1e-12)
        assert row["cosine"] == pytest.approx(x @ y / norm(x) / norm(y), rel=1e-12)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ([0.0, 0.0], [0.0, -0.0], ("equal", 0, 0, 1)),
        ([0.0, 0.0], [3.0, 4.0], ("differs", 4, INF, None)),
        ([3.0, 4.0], [0.0, 0.0], ("differs", 4, 1, None)),
        (np.zeros((0, 2)), np.zeros((0, 2)), ("equal", 0, 0, 1)),
        ([NAN, -INF, 1], [NAN, -INF, 1], ("equal", 0, 0, 1)),
        ([NAN, INF, 1], [NAN, INF, -1], ("differs", 2, 2, -1)),
        ([NAN, 1], [1.0, 1], ("differs", NAN, NAN, NAN)),
        ([INF, 1], [-INF, 1], ("differs", INF, NAN, NAN)),
        ([3e200, 4e200], [4e200, 3e200], ("differs", 1e200, 2**0.5 / 5, 0.96)),
        ([3e-200, 4e-200], [4e-200, 3e-200], ("differs", 1e-200, 2**0.5 / 5, 0.96)),
        ([1e300, 0], [1e300, 1e-300], ("differs", 1e-300, 0, 1)),
        ([2**62], [2**62 + 1], ("differs", 1, 2.0**-62, 1)),
        ([-(2**63)], [2**63 - 1], ("differs", 2.0**64, 2, -1)),
        ([-1], np.array([2**64 - 1], "u8"), ("differs", 2.0**64, 2.0**64, -1)),
    ],
)
def test_diff_of_awkward_values(cli, save, a, b, expected):
    save("a", x=a)
    save("b", x=b)
    code, rows = diff(cli)
    assert rows["x"]["status"] == expected[0]
    for column, value in zip(["max_abs", "relative_norm", "cosine"], expected[1:], strict=True):
        near = value and pytest.approx(value, rel=1e-14, abs=0, nan_ok=True)
        assert rows["x"][column] == near, column
    assert code == (0 if expected[0] == "equal" else DIFFERS)


def test_diff_of_more_keys_than_one_call_takes(cli, save):
    save("a", **{f"{i:04}": [float(i)] for i in range(2100)})
    save("b", **{f"{i:04}": [0.0] for i in range(2100)})
    assert [row["max_abs"] for row in diff(cli)[1].values()] == list(range(2100))


def test_diff_shows_keys_that_do_not_match(cli, save):
    save("a", gone=[1.0], same=[1.0, 2.0], turned=np.ones((2, 3)))
    save("b", new=[1.0], same=np.array([1, 2], "f2"), turned=np.ones((3, 2)))
    done = cli.run("diff a b --atol inf")
    assert done.returncode == DIFFERS
    assert done.stdout.decode().splitlines() == [
        "key     status       shape            dtype              max_abs  relative_norm  cosine",
        "gone    only in A    [1]              float64                  -              -       -",
        "same    equal        [2]              float64 / float16        0              0       1",
        "turned  other shape  [2, 3] / [3, 2]  float64                  -              -       -",
        "new     only in B    [1]              float64                  -              -       -",
        "device: cpu",
    ]
    assert done.stderr == b"tdreduce: the checkpoints differ in 3 of 4 keys\n"
    assert diff(cli)[1]["new"]["shape"] == [None, [1]]
    assert diff(cli, "a b --exclude gone --exclude new --exclude 't*'")[0] == 0
    assert list(diff(cli, "a b --select gone")[1]) == ["gone"]
    assert 'matches "typo"' in cli.error(BAD_INPUT, "diff a b --select typo")
    assert "no tensor to compare" in cli.error(BAD_INPUT, "diff a b --exclude '*'")


def test_a_tensor_passes_if_it_meets_either_tolerance(cli, save):
    save("a", large=[1024.0], small=[0.0], nan=[NAN])
    save("b", large=[1025.0], small=[0.25], nan=[0.0])
    for options, close in [
        ("--atol 0.25", ["small"]),
        ("--atol 0.2 --rtol 0.0009765625", ["large"]),
        ("--atol 0.25 --rtol 0.001", ["large", "small"]),
    ]:
        code, rows = diff(cli, f"a b --exclude nan {options}")
        assert [key for key, row in rows.items() if row["status"] == "close"] == close
        assert code == (0 if len(close) == 2 else DIFFERS)
    assert diff(cli, "a b --atol inf --rtol inf")[0] == DIFFERS


def test_a_norm_that_overflows_hides_no_difference(cli, save):
    save("a", w=np.array([1.7e308, 1.7e308]))
    save("b", w=np.array([1.7e308, 0.5e308]))
    code, rows = diff(cli, "a b --rtol 1e-6")
    assert (code, rows["w"]["status"]) == (DIFFERS, "differs")


def test_a_checkpoint_may_be_in_shards_or_another_format(cli, save, tmp_path):
    for name, scale in [("one", 1.0), ("two", 3.0)]:
        (tmp_path / name).mkdir()
        files = {
            "h.a": "model-00001-of-00002.safetensors",
            "h.b": "model-00002-of-00002.safetensors",
        }
        for key, file in files.items():
            save(f"{name}/{file}", {"format": "pt"}, **{key: [scale]})
        index = tmp_path / name / "model.safetensors.index.json"
        index.write_text(json.dumps({"weight_map": files}))
    (tmp_path / "nested.json").write_text('{"h": {"b": [1], "a": [1]}}')
    assert diff(cli, "one nested.json")[0] == 0
    assert diff(cli, "'one/*.safetensors' two --atol 2")[0] == 0
    assert average(cli, "one two --weights 3,1") == {"h.a": [1.5], "h.b": [1.5]}
    assert safe_open(tmp_path / "mean.safetensors", "np").metadata() == {"format": "pt"}


@pytest.mark.usefixtures("anywhere")
@pytest.mark.parametrize("weights", [None, [1, 3, 4], [0.2, 0, 0.7]])
def test_average_keeps_keys_dtypes_and_metadata(cli, save, tmp_path, weights):
    layout = {
        "z": ("f4", (600, 1000)),
        'é\n"': ("f2", (999,)),
        "m": ("f8", (3, 4)),
        "a": ("f4", ()),
        "none": ("i4", (0, 3)),
    }
    files = [{k: RANDOM.normal(size=s).astype(d) for k, (d, s) in layout.items()} for _ in "abc"]
    metadata = {"format": "pt", 'né"': "a\tb 😀"}
    for name, arrays in zip("abc", files, strict=True):
        save(name, metadata if name == "a" else {"format": "other"}, **arrays)
    got = average(cli, "a b c" + (f" --weights {','.join(map(str, weights))}" if weights else ""))
    assert safe_open(tmp_path / "mean.safetensors", "np").metadata() == metadata
    assert sorted(got) == sorted(layout)
    for key, (dtype, shape) in layout.items():
        assert (got[key].dtype, got[key].shape) == (dtype, shape)
        exact = np.tensordot(weights or [1, 1, 1], [np.longdouble(each[key]) for each in files], 1)
        exact /= sum(weights or [3])
        half_ulp = np.spacing(abs(got[key])).astype("f8") / 2
        assert np.all(abs(got[key] - exact) <= half_ulp + 1e-15)


def test_what_all_checkpoints_share_is_unchanged(cli, save):
    shared = {
        "doubles": np.append(RANDOM.normal(size=99), [1.7e308, 5e-324, INF, NAN]),
        "floats": np.append(RANDOM.normal(size=99), [3.4e38, -INF]).astype("f4"),
        "signed": np.array([2**63 - 1, -(2**63), 2**53 + 1, -(2**60) - 1]),
        "unsigned": np.array([2**64 - 1, 2**63 + 1, 0], "u8"),
        "flags": np.array([True, False]),
    }
    save("a", **shared)
    for weights in ["", "--weights 0.1,0.2,0.3"]:
        for key, actual in average(cli, f"a a a {weights}").items():
            assert_array_equal(actual, shared[key], strict=True)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i8", "u8"])
def test_integers_round_to_nearest_and_a_half_away_from_zero(cli, save, dtype):
    limits = np.iinfo(dtype[0] + "1")
    a, b = RANDOM.integers(limits.min, limits.max, (2, 500), dtype, endpoint=True)
    save("a", n=a)
    save("b", n=b)
    means = [Fraction(int(x) + 3 * int(y), 4) for x, y in zip(a, b, strict=True)]
    expected = [int(mean + Fraction(1 if mean > 0 else -1, 2)) for mean in means]
    assert_array_equal(
        average(cli, "a b --weights 1,3")["n"], np.array(expected, dtype), strict=True
    )


def test_bools_vote_and_nan_spreads_unless_its_weight_is_0(cli, save):
    save("a", flags=[True, True, False], x=[NAN, INF])
    save("b", flags=[True, False, False], x=[1.0, 2.0])
    got = average(cli, "a b")
    assert_array_equal(got["flags"], [True, True, False], strict=True)
    assert_array_equal(got["x"], [NAN, INF])
    got = average(cli, "a b --weights 0,1")
    assert (got["flags"].tolist(), got["x"].tolist()) == ([True, False, False], [1, 2])


def test_average_of_other_formats(cli, tmp_path):
    cli.save(a=np.float32([1, 2]), b=np.float32([2, 4]))
    cli.text("average a.npy b.npy -o mean.npy", says="stacked")
    assert_array_equal(np.load(tmp_path / "mean.npy"), np.float32([1.5, 3]), strict=True)
    (tmp_path / "a.json").write_text('{"z": 1, "n": {"x": [1.5], "ok": true}}')
    (tmp_path / "b.json").write_text('{"z": 2, "n": {"x": [2], "ok": true}}')
    cli.text("average a.json b.json -o mean.json", says="stacked")
    mean = json.loads((tmp_path / "mean.json").read_text())
    assert list(mean.items()) == [("z", 1.5), ("n", {"x": [1.75], "ok": True})]


@pytest.mark.usefixtures("anywhere")
def test_the_output_may_be_an_input(cli, save, tmp_path):
    x = np.arange(1 << 20, dtype="f4")
    save("mean.safetensors", x=x)
    save("b", x=3 * x)
    assert_array_equal(average(cli, "mean.safetensors b")["x"], 2 * x)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["b", "mean.safetensors"]


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"x": [1.0, 2.0], "y": [1.0]}, '"y"'),
        ({"y": [1.0, 2.0]}, '"x"|"y"'),
        ({"x": [1.0]}, "shape"),
        ({"x": np.float32([1, 2])}, "float32"),
    ],
)
def test_unlike_checkpoints_are_not_averaged(cli, save, tmp_path, other, cause):
    save("a", x=[1.0, 2.0])
    save("b", **other)
    error = cli.error(BAD_INPUT, "average a b -o mean.safetensors")
    assert any(word in error for word in cause.split("|"))
    assert not (tmp_path / "mean.safetensors").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("diff a", "two checkpoints, not 1"),
        ("diff a a a", "two checkpoints, not 3"),
        ("diff a a --atol nan", "--atol is nan"),
        ("diff a a --rtol -1", "--rtol is -1"),
        ("diff a a -o d.json", "diff takes no --output"),
        ("diff a a --sort mean", "the columns are key, status"),
        ("describe a --descending", "--sort"),
        ("sum a --sort key", "sum takes no --sort"),
        ("average a a", "needs --output"),
        ("average a a -o m.partial", "no partial"),
        ("average a a -o m.npz --dim 0", "average takes no --dim"),
        ("average a a -o m.npz --weights 1", "each of 2 checkpoints, and has 1"),
        ("average a a -o m.npz --weights 1,-1", "0 or more"),
        ("average a a -o m.npz --weights 1,", "0 or more"),
        ("average a a -o m.npz --weights 1,inf", "0 or more"),
        ("average a a -o m.npz --weights 0,0", "all 0"),
    ],
)
def test_bad_arguments(cli, save, arguments, cause):
    save("a", x=[1.0])
    assert cause in cli.error(USAGE, arguments)


def test_rows_are_sorted_by_their_values(cli, tmp_path):
    arrays = {
        "ten": [10.0, 10.0],
        "none": np.zeros(0),
        "odd": [2**60 + 1],
        "nan": [NAN, 1, 2],
        "even": [2**60],
        "nine": np.full(10, 9, "i1"),
    }
    np.savez(tmp_path / "in.npz", **arrays)
    for options, keys in [
        ("--sort max", "nine ten even odd nan none"),
        ("--sort max --descending", "nan odd even ten nine none"),
        ("--sort shape", "none odd even ten nan nine"),
        ("--sort key", "even nan nine none odd ten"),
        ("--sort count_nonfinite --descending", "nan ten none odd even nine"),
    ]:
        assert [row["key"] for row in cli.json(f"describe in.npz {options}")] == keys.split()
    assert cli.text("describe in.npz --sort nonfinite").splitlines()[-2].startswith("nan ")
    np.savez(tmp_path / "other.npz", ten=[10.0, 12.0], even=[2**60 + 5])
    rows = diff(cli, "in.npz other.npz --sort max_abs --descending")[1]
    assert list(rows)[:2] == ["even", "ten"]


def save_zeros(path, dtype, size, count, elements):
    """A sparse safetensors file of `count` tensors, each of `elements` zeros of `size` bytes."""
    step = size * elements
    header = json.dumps(
        {
            str(i): {
                "dtype": dtype,
                "shape": [elements],
                "data_offsets": [i * step, (i + 1) * step],
            }
            for i in range(count)
        }
    ).encode()
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(file.tell() + count * step)


@pytest.mark.parametrize(
    "layout", [("F32", 4, 1, 1 << 25), ("I64", 8, 128, 1 << 17)], ids=["one_large", "many_small"]
)
@pytest.mark.parametrize("command", ["diff a b", "average a b -o mean.safetensors"])
def test_memory_does_not_follow_the_size_of_the_checkpoints(cli, tmp_path, layout, command):
    for name in "ab":
        save_zeros(tmp_path / name, *layout)
    timed = ["/usr/bin/time", "-f", "%M", cli.binary, *command.split(), "--local", "--threads=2"]
    done = subprocess.run(timed, capture_output=True, cwd=tmp_path, check=True, timeout=60)
    assert int(done.stderr.split()[-1]) / 1024 < 100
