"""The ops and their options, against NumPy."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tdreduce

X = np.random.default_rng(0).normal(size=(3, 4, 5))
HOLED = np.where(X > 1.2, np.nan, X)
DATA = {"a": X, "n": {"b": 2 * X, "c": X[..., 0]}}


@pytest.mark.parametrize(
    "op", ["sum", "prod", "mean", "amin", "amax", "min", "max", "argmin", "argmax", "all", "any"]
)
def test_numpy_spellings_give_numpys_results(client, op):
    expected = getattr(np, op)(X, axis=1, keepdims=True)
    assert_allclose(getattr(client, op)(X, axis=1, keepdims=True), expected, 1e-13, strict=True)


@pytest.mark.parametrize("op", ["sum", "prod", "mean", "min", "max", "argmin", "argmax"])
def test_nan_ops(client, op):
    expected = getattr(np, f"nan{op}")(HOLED, axis=2)
    assert_allclose(getattr(client, f"nan{op}")(HOLED, 2), expected, 1e-13, strict=True)
    assert_allclose(getattr(client, op)(HOLED, axis=2, skip_nan=True), expected, 1e-13)


@pytest.mark.parametrize(
    ("op", "x"), [("var", X), ("std", X), ("nanvar", HOLED), ("nanstd", HOLED)]
)
def test_correction_is_one_unless_given(client, op, x):
    ours, numpys = getattr(client, op), getattr(np, op)
    assert_allclose(ours(x), numpys(x, ddof=1), 1e-13)
    assert_allclose(ours(x, ddof=0), numpys(x), 1e-13)
    assert_allclose(ours(x, correction=2.5), numpys(x, ddof=2.5), 1e-13)


@pytest.mark.parametrize("p", [0, 1, 2, 3.5, -1, np.inf, -np.inf])
def test_norm(client, p):
    expected = np.linalg.norm(X, ord=p, axis=2)
    assert_allclose(client.norm(X, p, 2), expected, 1e-13)
    assert_allclose(client.norm(X, axis=2, ord=p), expected, 1e-13)


def test_norm_takes_its_order_first(client):
    x = np.array([[3.0, -4.0], [0.0, 12.0]])
    assert (client.norm(x, 1), client.norm(x[0], ord=1)) == (19, 7)
    assert client.norm(x, "fro") == client.norm(x, ord="fro") == np.linalg.norm(x, "fro")
    assert client.norm(x, 1, 0, True).tolist() == [[3, 16]]
    assert client.stats(x, ["norm"], p="fro") == {"norm": 13}
    assert client.norm({"x": x}, ord=1, reduce=True) == 19
    assert client.segment_reduce(x, [0, 0], "norm", ord=1).tolist() == [[3, 16]]
    with pytest.raises(tdreduce.InvalidArgumentError, match="number or 'fro', not 'nuc'"):
        client.norm(x, "nuc")
    with pytest.raises(TypeError):
        tdreduce.Reduction("norm", 1)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (X[0], {}),
        (X, {"axis": (0, 2)}),
        (DATA, {}),
        (DATA, {"leaf_dim": (0, 1)}),
        (DATA, {"dim": "feature", "batch_size": [3]}),
        (DATA, {"dim": "batch", "batch_size": [3, 4]}),
        (DATA, {"dim": ["e", "t"], "batch_size": [3, 4], "names": ["e", "t"]}),
    ],
)
def test_ord_is_refused_where_numpy_means_a_matrix_norm(client, data, options):
    with pytest.raises(tdreduce.InvalidArgumentError, match="matrix norm.*p=2"):
        client.norm(data, ord=2, **options)
    with pytest.raises(tdreduce.InvalidArgumentError, match="matrix norm.*p=1"):
        client.stats(data, {"n": tdreduce.Reduction("norm", ord=1)}, **options)
    np.testing.assert_equal(
        client.norm(data, ord="fro", **options), client.norm(data, 2, **options)
    )


FLAGS = {
    "keepdim": lambda client, flag: client.mean(X, 0, flag),
    "keepdims": lambda client, flag: client.stats(
        X, {"s": tdreduce.Reduction("sum", keepdims=flag)}
    ),
    "reduce": lambda client, flag: client.sum(DATA, reduce=flag),
    "skip_nan": lambda client, flag: client.segment_reduce([1], [0], skip_nan=flag),
    "validate_only": lambda client, flag: client.cumsum([1], validate_only=flag),
    "return_indices": lambda client, flag: client.max(X, return_indices=flag),
    "include_self": lambda client, flag: client.scatter_reduce([1], 0, [0], [2], "sum", flag),
}


@pytest.mark.parametrize("name", FLAGS)
def test_a_flag_is_a_bool(client, name):
    for wrong in (np.float32, "false", "", 0, 1, np.ones(2, bool)):
        with pytest.raises(tdreduce.InvalidArgumentError, match=f"{name} must be True or False"):
            FLAGS[name](client, wrong)
    for flag in (False, True):
        np.testing.assert_equal(FLAGS[name](client, np.bool_(flag)), FLAGS[name](client, flag))


def test_counts(client):
    x = [0, 1, np.nan, np.inf, 2]
    assert (client.count(x), client.count(x, skip_nan=True)) == (5, 4)
    assert (client.count_nonzero(x), client.count_nonfinite(x)) == (4, 2)


def test_min_and_max_have_indices_along_dim_or_when_asked(client):
    values, indices = client.min(X, 1, dtype="float32")
    assert_array_equal(values, X.min(1).astype(np.float32), strict=True)
    assert_array_equal(indices, X.argmin(1), strict=True)
    assert_array_equal(client.max(DATA, 0).indices["n"]["c"], X[..., 0].argmax(0))
    assert_array_equal(client.max(X, axis=1, return_indices=True).indices, X.argmax(1))
    assert_array_equal(client.max(X, 1, return_indices=False), X.max(1))
    assert client.max(X) == X.max()
    assert client.max(X, return_indices=True) == (X.max(), X.argmax())
    assert client.min({"a": [4, 2], "b": [1]}, reduce=True, return_indices=True) == (1, 2)


def test_an_empty_dim_means_all_and_an_empty_axis_none(client):
    assert client.amax(X, dim=()) == X.max()
    assert_array_equal(client.amax(X, axis=()), X)


@pytest.mark.parametrize("dims", [[0, 2], (-1, 0), np.array([0, 2]), range(0, 3, 2)])
def test_dims_in_any_sequence(client, dims):
    assert_array_equal(client.amax(X, dims), X.max((0, 2)))


@pytest.mark.parametrize(
    ("options", "of_a", "of_c"),
    [
        ({"dim": -1}, 2, 1),
        ({"dim": -1, "batch_size": 3}, 0, 0),
        ({"dim": -1, "batch_size": [3, 4]}, 1, 1),
        ({"leaf_dim": -1, "batch_size": [3]}, 2, 1),
        ({"dim": "feature", "batch_size": [3]}, (1, 2), 1),
        ({"dim": "batch", "batch_size": [3, 4]}, (0, 1), (0, 1)),
        ({"dim": "time", "batch_size": [3, 4], "names": [None, "time"]}, 1, 1),
        ({"dim": "batch", "batch_size": [3, 4], "names": ["batch", "time"]}, 0, 0),
        ({"dim": ["t", "e"], "batch_size": [3, 4], "names": ["e", "t"]}, (0, 1), (0, 1)),
    ],
)
def test_what_dims_mean_in_a_dict(client, options, of_a, of_c):
    result = client.amax(DATA, **options)
    assert_array_equal(result["a"], X.max(of_a), strict=True)
    assert_array_equal(result["n"]["c"], X[..., 0].max(of_c), strict=True)


def test_negative_dims_across_leaves(client):
    data = {"a": [[[1, 2], [3, 4]]], "b": [[[10, 20], [30, 40]]]}
    options = {"dim": -1, "reduce": True, "batch_size": [1, 2]}
    assert client.sum(data, **options) == [[33, 77]]
    assert client.sum(data, **options, negative_dim="batch") == [[44, 66]]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"select": "a"}, {"a": 1}),
        ({"select": ("n", "c")}, {"n": {"c": 4}}),
        ({"select": [("n", "b"), "n", "note"], "exclude": ("n", "d")}, {"n": {"b": 2, "c": 4}}),
        ({"exclude": ["n"]}, {"a": 1}),
        ({"select": []}, {}),
    ],
)
def test_key_selection_leaves_the_rest_unsent(client, options, expected):
    data = {"a": [1], "n": {"b": [2], "c": [4], "d": np.ones(9, complex)}, "note": "text"}
    result = client.sum(data, **options)
    result.pop("note", None)
    assert result == expected
    assert client.last_metrics.input_bytes == 8 * (("a" in result) + len(result.get("n", ())))


def test_key_transform_renames_every_level(client):
    data = {"a": [1], "n": {"b": [2]}, "note": "text"}
    assert client.sum(data, key_transform=str.upper) == {"A": 1, "N": {"B": 2}, "NOTE": "text"}
    assert client.sum(data, key_transform=lambda key: ("s", key)) == {
        "s": {"a": 1, "n": {"s": {"b": 2}}, "note": "text"}
    }
    assert client.sum(data, key_transform=lambda key: "same", reduce=True) == 3


@pytest.mark.parametrize(
    "renames",
    [
        {"a": "x", "b": "x"},
        {"a": "x", "b": ("x", "y", "z")},
        {"a": ("x", "y"), "b": "x"},
        {"a": ("x", "y"), "b": (("x",), "y")},
    ],
)
def test_key_transform_collisions_are_errors(client, renames):
    with pytest.raises(tdreduce.InvalidArgumentError, match="maps 'b' to .* collides"):
        client.sum({"a": [1], "b": [2]}, key_transform=renames.get)


@pytest.mark.parametrize("dtype", ["float32", "f4", np.float32, np.dtype(">f4")])
def test_output_dtype_in_any_spelling(client, dtype):
    assert_array_equal(client.amax(X, 0, dtype=dtype), X.max(0).astype(np.float32), strict=True)


def test_stats_shares_one_upload(client):
    result = client.stats(X, ["mean", "var", "norm", "max"], 0, correction=0, p=1)
    assert list(result) == ["mean", "var", "norm", "max"]
    for ours, numpys in zip(
        result.values(), [X.mean(0), X.var(0), abs(X).sum(0), X.max(0)], strict=True
    ):
        assert_allclose(ours, numpys, 1e-13)
    assert client.last_metrics.input_bytes == X.nbytes


def test_stats_with_options_for_each_result(client):
    reductions = {
        "plain": "sum",
        "rows": tdreduce.Reduction("sum", axis=1, keepdims=False, key_transform=str.upper),
        "global": tdreduce.Reduction("norm", dim=(), p=1, reduce=True),
    }
    assert client.stats({"a": [[1, -2], [3, 4]]}, reductions, dim=0, keepdim=True) == {
        "plain": {"a": [[4, 2]]},
        "rows": {"A": [-1, 7]},
        "global": 10,
    }


def test_validate_only_needs_no_elements(client):
    data = {"a": tdreduce.TensorSpec((2**22, 4), "bfloat16"), "b": np.ones((7, 2), np.int8)}
    assert client.var(data, 0, validate_only=True) == {
        "a": tdreduce.TensorSpec((4,), "bfloat16"),
        "b": tdreduce.TensorSpec((2,), np.float64),
    }
    with pytest.raises(tdreduce.InvalidArgumentError, match="validate_only"):
        client.var(data, 0)
    with pytest.raises(tdreduce.InvalidArgumentError, match="dim 2"):
        client.var(data, 2, validate_only=True)


def test_a_spec_takes_a_shape_as_numpy_does():
    for shape in (3, [2, 3], np.array([2, 3]), ()):
        assert tdreduce.TensorSpec(shape, "int8").shape == np.empty(shape).shape
    for shape in ((2.5,), (None, 3), (2**63,), "23"):
        with pytest.raises(tdreduce.InvalidArgumentError, match="shape must be"):
            tdreduce.TensorSpec(shape, "int8")


def test_validate_only_foretells_the_cost(client):
    x = np.ones((2**15, 32), np.float32)
    client.var(x, 0, validate_only=True)
    planned = client.last_metrics
    client.var(x, 0, device="cpu")
    actual = client.last_metrics
    assert planned.workspace_bytes == actual.workspace_bytes > 0
    assert (actual.input_bytes, actual.output_bytes) == (x.nbytes, 32 * 4)
    assert (actual.device, actual.fallback_reason) == ("cpu", None)
    assert actual.compute_seconds > 0


def test_a_gpu_asked_for_by_name_never_falls_back(client):
    with pytest.raises(tdreduce.ServerError, match="(?i)cuda|gpu"):
        client.sum(X, device="cuda")


def test_capabilities(client):
    capabilities = client.capabilities()
    assert capabilities.version == tdreduce.__version__
    assert (capabilities.devices[0].device, capabilities.devices[0].healthy) == ("cpu", True)
    assert "bfloat16" in capabilities.dtypes
    assert capabilities.limits.max_rank >= 16
    assert len(capabilities.ops) >= 16
    assert all(getattr(client, op).__doc__ for op in capabilities.ops)


@pytest.mark.parametrize(
    ("data", "options", "complaint"),
    [
        (X, {"dim": 3}, "dim 3 is out of range"),
        (X, {"dim": (0, -3)}, "repeated"),
        (X, {"dim": 0, "axis": 0}, "only one of dim and axis"),
        (X, {"dim": 1.0}, "dim must be"),
        (X, {"dim": True}, "dim must be"),
        (X, {"dim": 2**63}, "dim must be"),
        (X, {"axis": ""}, "axis must be"),
        (X, {"dims": 0}, "unknown option 'dims'"),
        (X, {"correction": 0, "ddof": 1}, "correction and ddof"),
        (X, {"correction": "1"}, "correction must be a number"),
        (X, {"p": 1}, "p applies only to norm"),
        (X, {"dtype": "float7"}, "float7"),
        (X, {"dtype": ["float32"]}, "['float32']"),
        (X, {"dtype": "int32"}, "cannot be int32"),
        (X, {"device": "tpu"}, "device must be"),
        (X, {"device": ["cpu"]}, "device must be"),
        (X, {"timeout": 0}, "timeout must be"),
        (X, {"batch_size": 3}, "batch_size needs a plain dict"),
        (X, {"select": "a"}, "select needs a dict"),
        (DATA, {"batch_size": [3, 5]}, "[3, 5]"),
        (DATA, {"batch_size": [3], "names": "e"}, "names must be"),
        (DATA, {"batch_size": [3], "dim": 1}, "dim 1 is out of range"),
        (DATA, {"batch_size": [3], "dim": "time"}, "time"),
        (DATA, {"batch_size": [3], "dim": "feature", "keepdim": True}, "keepdim"),
        (DATA, {"batch_size": [3], "dim": -1, "negative_dim": "leaf"}, "needs reduce=True"),
        (DATA, {"batch_size": 3, "dim": -2, "reduce": True, "negative_dim": "batch"}, "dim -2"),
        (DATA, {"negative_dim": "end"}, "negative_dim must be"),
        (DATA, {"select": ("n", "z")}, "no key ('n', 'z')"),
        (DATA, {"exclude": ("a", "z")}, "no key ('a', 'z')"),
        (DATA, {"select": [["n", "b"]]}, "select must be"),
        (DATA, {"key_transform": "var_"}, "not callable"),
        (DATA, {"key_transform": lambda key: ()}, "not to a key"),
        (DATA, {"key_transform": lambda key: None}, "not to a key"),
    ],
)
def test_a_bad_argument_is_a_value_error_that_says_why(client, data, options, complaint):
    with pytest.raises(tdreduce.InvalidArgumentError, match=re.escape(complaint)):
        client.var(data, **options)


@pytest.mark.parametrize(
    ("ops", "complaint"),
    [(["mean", "avg"], "unknown op 'avg'"), ("mean", "list or a dict"), ([], "no reductions")],
)
def test_bad_ops(client, ops, complaint):
    with pytest.raises(tdreduce.InvalidArgumentError, match=complaint):
        client.stats(X, ops)
