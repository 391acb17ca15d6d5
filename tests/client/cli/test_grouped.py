"""Masks, weights, groups, order statistics, scans, segments and scatter, against NumPy."""

import json
import re

import numpy as np
import pytest

USAGE, BAD_INPUT, REFUSED = 2, 3, 4
RANDOM = np.random.default_rng(4)
X = RANDOM.normal(size=(6, 3))
Y = RANDOM.normal(size=6)
VALID = np.array([True, False, True, True, False, True])
W = np.array([2, 1, 0, 3, 1, 1])
GROUP = np.array([3, 0, 3, 1, 0, 3])
INDEX = RANDOM.integers(0, 3, size=(6, 3))
SRC = RANDOM.normal(size=(6, 3))
TIES = np.array([1, 3, 3, 0, 0, 4])


@pytest.fixture(autouse=True)
def _files(tmp_path):
    arrays = {"x": X, "valid": VALID, "w": W, "group": GROUP, "index": INDEX, "src": SRC}
    for name, array in {**arrays, "ties": TIES, "column": GROUP[:, None]}.items():
        np.save(tmp_path / f"{name}.npy", array)
    np.savez(tmp_path / "all.npz", **arrays)
    np.savez(tmp_path / "xy.npz", x=X, y=Y)
    np.savez(tmp_path / "masks.npz", x=X > 0, y=VALID)
    np.savez(tmp_path / "sources.npz", x=SRC, y=W)
    np.savez(tmp_path / "table.npz", x=X, y=Y, group=GROUP)
    np.savez(tmp_path / "scatter.npz", x=X, index=INDEX, src=SRC)
    np.savez(tmp_path / "flat.npz", **{"a.0.w": X, "a.0.b": Y, "a.1.w": SRC, "b/w": W})
    rollout = {"x": X.tolist(), "y": Y.tolist(), "info": {"valid": VALID.tolist()}}
    (tmp_path / "steps.json").write_text(json.dumps(rollout))


def both(function):
    return {"x": function(X), "y": function(Y)}


def norm(*arrays):
    return np.linalg.norm(np.concatenate([array.ravel() for array in arrays]))


def softmax(array, keep=True):
    return np.exp(array) * keep / (np.exp(array) * keep).sum(-1, keepdims=True)


def by_group(array, function, count=4, fill=0, keep=True):
    parts = [array[(segment == GROUP) & keep] for segment in range(count)]
    return np.array([function(p, 0) if len(p) else np.full(p.shape[1:], fill) for p in parts])


def scattered(function, array=X, src=SRC, index=INDEX, dim=0, include_self=True):
    received = {}
    for at in np.ndindex(index.shape):
        received.setdefault((*at[:dim], index[at], *at[dim + 1 :]), []).append(src[at])
    result = array.copy()
    for cell, values in received.items():
        result[cell] = function([array[cell]] * include_self + values)
    return result


ROWS = np.broadcast_to(GROUP[:, None], X.shape)
REPEATED = np.repeat(X, W, axis=0)
SCATTER = "scatter_reduce x.npy --index-file index.npy --src-file src.npy"
SEGMENTS = "segment_reduce x.npy --index-file group.npy"
RESULTS = {
    "median x.npy": np.median(X),
    "quantile x.npy --q 0.3 --dim 0": np.quantile(X, 0.3, axis=0),
    "quantile,median,mean x.npy --q 0.9,0.1 --q 1 --dim 1 --keepdim": {
        "quantile": np.quantile(X, [0.9, 0.1, 1], axis=1, keepdims=True),
        "median": np.median(X, axis=1, keepdims=True),
        "mean": X.mean(1, keepdims=True),
    },
    **{
        f"quantile x.npy --q 0.25,0.75 --interpolation {how}": np.quantile(
            X, [0.25, 0.75], method=how
        )
        for how in ["linear", "lower", "higher", "nearest", "midpoint", "inverted_cdf"]
    },
    "median xy.npz --across-leaves": np.median(np.append(X, Y)),
    "softmax,log_softmax xy.npz --dim -1": {
        "softmax": both(softmax),
        "log_softmax": both(lambda a: np.log(softmax(a))),
    },
    "cumsum,cumprod x.npy --dim 0": {"cumsum": X.cumsum(0), "cumprod": X.cumprod(0)},
    "cummin,cummax,cumargmin,cumargmax ties.npy": {
        "cummin": np.minimum.accumulate(TIES),
        "cummax": np.maximum.accumulate(TIES),
        "cumargmin": [0, 0, 0, 3, 4, 4],
        "cumargmax": [0, 1, 2, 2, 2, 5],
    },
    "mean steps.json --batch-dims 1 --dim 0 --mask info.valid": both(lambda a: a[VALID].mean(0)),
    "sum all.npz --select valid --select w --mask valid": {"valid": 4, "w": W[VALID].sum()},
    "sum xy.npz --mask-file masks.npz": {"x": X[X > 0].sum(), "y": Y[VALID].sum()},
    "sum xy.npz --mask-file masks.npz --select y": {"y": Y[VALID].sum()},
    "softmax x.npy --dim 0 --mask-file masks.npz --mask x": softmax(X.T, X.T > 0).T,
    "max ties.npy --dim none --mask-file valid.npy --fill-value -7": np.where(VALID, TIES, -7),
    "var,max all.npz --select x --batch-dims 1 --dim 0 --weights w --ignore-weights max": {
        "var": {"x": REPEATED.var(0, ddof=1)},
        "max": {"x": X.max(0)},
    },
    "mean ties.npy --weights-file w.npy --mask-file valid.npy": np.average(TIES, weights=W * VALID),
    "norm flat.npz --group-depth 1": {"a": norm(X, Y, SRC), "b/w": norm(W)},
    "norm flat.npz --group-depth 2": {"a.0": norm(X, Y), "a.1": norm(SRC), "b/w": norm(W)},
    "norm flat.npz --select b/w --group-depth 1 --group-separator /": {"b": norm(W)},
    "norm flat.npz --select a.1 --group-depth 1 --group-separator ''": {"a.1.w": norm(SRC)},
    SEGMENTS: by_group(X, np.sum),
    "segment_reduce table.npz --index group --reduce mean,max --num-segments 5 --fill-value 9": {
        "mean": both(lambda a: by_group(a, np.mean, 5, 9)),
        "max": both(lambda a: by_group(a, np.max, 5, 9)),
    },
    f"{SEGMENTS} --reduce mean,count,any --fill-value -0.5": {
        "mean": by_group(X, np.mean, fill=-0.5),
        "count": by_group(np.ones_like(X), np.sum),
        "any": by_group(X, np.any, fill=False),
    },
    "segment_reduce ties.npy --index-file group.npy --reduce count --fill-value 9": [2, 1, 9, 3],
    "segment_reduce all.npz --select x --batch-dims 1 --index group --mask valid --weights w": {
        "x": by_group(X * W[:, None], np.sum, keep=VALID)
    },
    SCATTER: scattered(np.sum),
    f"{SCATTER} --reduce multiply --dim -1": scattered(np.prod, dim=1),
    f"{SCATTER} --reduce mean --exclude-self": scattered(np.mean, include_self=False),
    "scatter_reduce scatter.npz --index index --src src --reduce amin": {"x": scattered(np.min)},
    "scatter_reduce x.npy --index-file column.npy --index-shape 6,3 --src-file src.npy": scattered(
        np.sum, index=ROWS
    ),
    "scatter_reduce table.npz --index group --src-file sources.npz --reduce max": {
        "x": scattered(np.max, index=ROWS),
        "y": scattered(np.max, Y, W, GROUP),
    },
}


@pytest.mark.parametrize("arguments", RESULTS)
def test_results_agree_with_numpy(cli, assert_close, arguments):
    assert_close(cli.json(arguments), RESULTS[arguments])


def test_segments_along_another_dim_of_piped_input(cli):
    piped = b'{"x": [[1, 2, 4], [8, 16, 32]], "i": [1, 0, 1]}'
    assert cli.json("segment_reduce --index i --dim -1", stdin=piped) == {"x": [[2, 5], [16, 40]]}


def test_validate_only_counts_the_segments(cli):
    assert cli.json(f"{SEGMENTS} --validate-only")["results"]["shape"] == [4, 3]


ERRORS = {
    "quantile x.npy": (USAGE, "needs --q"),
    "quantile x.npy --q 0.5,50": (USAGE, '--q has "50"; expected numbers from 0 to 1'),
    "median x.npy --q 0.5": (USAGE, "only to quantile"),
    "median x.npy --interpolation cubic": (USAGE, "midpoint"),
    "sum x.npy --interpolation lower": (USAGE, "only to quantile and median"),
    "sum xy.npz --group-depth 0": (USAGE, "1 or more"),
    "sum xy.npz --group-separator /": (USAGE, "--group-depth"),
    "mean,norm ties.npy --weights-file w.npy": (USAGE, "add --ignore-weights norm"),
    "mean x.npy --ignore-weights mean": (USAGE, "needs --weights"),
    "mean all.npz --weights w --ignore-weights max": (USAGE, "not among the ops"),
    "sum x.npy --index-file group.npy": (USAGE, "sum takes no --index-file"),
    "multiply x.npy": (USAGE, "unknown op"),
    "segment_reduce x.npy": (USAGE, "needs --index"),
    f"{SEGMENTS} --keepdim": (USAGE, "takes no --keepdim"),
    "scatter_reduce all.npz --index index": (USAGE, "needs --src"),
    f"{SCATTER} --dim 0,1": (USAGE, "one dim"),
    f"{SCATTER} --reduce sum,mean": (USAGE, "one op"),
    f"{SCATTER} --index-shape wide": (USAGE, "--index-shape"),
    f"{SCATTER} --mask valid": (USAGE, "takes no --mask"),
    "sum x.npy --mask valid.npy": (BAD_INPUT, "--mask takes a key, and --mask-file a file"),
    "sum xy.npz --weights w": (BAD_INPUT, 'xy.npz: no tensor is named "w"'),
    "sum x.npy --mask-file absent.npy": (BAD_INPUT, "absent.npy: No such file"),
    "segment_reduce x.npy --index-file all.npz": (BAD_INPUT, "name one with --index"),
    "sum w.npy --weights-file column.npy": (REFUSED, "weights of shape [6, 1] cannot be broadcast"),
    "sum x.npy --weights-file src.npy": (REFUSED, "not negative"),
    "cumsum x.npy": (REFUSED, "exactly one dim"),
    f"{SEGMENTS} --num-segments 3": (REFUSED, "the index at [0] is 3"),
    f"{SEGMENTS} --num-segments 1000000000000": (REFUSED, "shape [1000000000000, 3]"),
}


@pytest.mark.parametrize("arguments", ERRORS)
def test_errors_name_their_cause(cli, arguments):
    code, cause = ERRORS[arguments]
    assert cause in cli.error(code, arguments)


def test_every_example_in_the_help_is_well_formed(cli, data_server, tmp_path_factory):
    cli.folder = tmp_path_factory.mktemp("empty")
    examples = re.findall(r"^  tdreduce (.*)", cli.text("--help").split("Examples:")[1], re.M)
    assert len(examples) > 10
    for example in examples:
        command = example.replace("HOST:PORT", data_server.address)
        assert "No such file" in cli.error(BAD_INPUT, command)


def test_discounted_returns(cli):
    np.savez(cli.folder / "steps.npz", reward=[1, 2, 4, 8], done=[0, 1, 0, 0])
    returns = cli.json("cumsum steps.npz --reverse --discount 0.5 --reset done")
    assert returns == {"reward": [2, 2, 8, 8]}
    assert "reset applies only to cumsum" in cli.error(REFUSED, "sum steps.npz --reset done")
    assert "--discount applies only to cumsum" in cli.error(USAGE, "cummax x.npy --discount 0.5")
