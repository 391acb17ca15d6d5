"""skew and kurtosis against scipy.stats, by every route."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

RANDOM = np.random.default_rng(0)
X = RANDOM.gamma(2, size=(300, 5, 19))
DEFINITIONS = [
    ("skew", {}),
    ("skew", {"bias": False}),
    ("kurtosis", {}),
    ("kurtosis", {"bias": False}),
    ("kurtosis", {"bias": False, "fisher": False}),
]


class Definition:
    def __init__(self, client, op, options):
        self.client, self.op, self.options = client, op, options

    def ours(self, x, dim=0, **more):
        return getattr(self.client, self.op)(x, dim, **self.options, **more)

    def scipys(self, x, axis=0, **more):
        return getattr(stats, self.op)(np.asarray(x, np.float64), axis, **self.options, **more)


@pytest.fixture(params=DEFINITIONS, ids=str)
def each(client, request):
    return Definition(client, *request.param)


def assert_agree(ours, scipys):
    assert np.shape(ours) == np.shape(scipys)
    assert_allclose(ours, scipys, rtol=1e-11, atol=1e-12)


def test_dims_and_dtypes(each):
    for dim in [None, 0, 1, 2, (0, 2)]:
        assert_agree(each.ours(X, dim), each.scipys(X, dim))
    integers = (X * 10).astype("i2")
    assert_agree(each.ours(integers), each.scipys(integers))
    floats = X.astype("f4")
    assert each.ours(floats).dtype == "f4"
    assert_allclose(each.ours(floats), each.scipys(floats), rtol=2**-23)


def test_few_samples(each):
    for count in [2, 3, 4]:
        assert_allclose(each.ours(X[:count]), each.scipys(X[:count]), rtol=1e-9, atol=1e-9)


def test_masks_and_nan(each):
    mask = RANDOM.random(X.shape) < 0.7
    holed = np.where(mask, X, np.nan)
    expected = each.scipys(holed, nan_policy="omit")
    assert_agree(each.ours(X, mask=mask), expected)
    assert_agree(each.ours(holed, skip_nan=True), expected)
    assert np.isnan(each.ours(holed)).all()


def test_weights_are_repeats(each):
    counts = RANDOM.integers(0, 4, len(X))
    expected = each.scipys(np.repeat(X, counts, axis=0))
    assert_agree(each.ours(X, weights=counts), expected)
    if each.options.get("bias", True):
        assert_agree(each.ours(X, weights=counts / 7), expected)


def test_segments(client, each):
    index = RANDOM.integers(0, 6, len(X))
    ours = client.segment_reduce(X, index, each.op, **each.options)
    assert_agree(ours, [each.scipys(X[index == segment]) for segment in range(6)])


# SciPy loses digits at such offsets, so it gets the deviations, which are exact.
@pytest.mark.parametrize("offset", [0.0, 1e9, -1e15, 1_700_000_000_000_000_000])
def test_one_call_a_stream_and_partials_at_any_offset(client, each, offset):
    deviations = np.round(X * 1000).astype(np.int64)
    x = deviations + offset
    expected = each.scipys(deviations)
    batches = np.split(x, [1, 2, 40, 170])
    partials = [
        client.stats(batch, [each.op], 0, return_partial=True, **each.options) for batch in batches
    ]
    assert_agree(each.ours(x), expected)
    assert_agree(client.stream(batches, [each.op], 0, **each.options)[each.op], expected)
    assert_agree(client.merge(partials)[each.op], expected)


def test_the_cli(build_dir, run, tmp_path, each):
    np.save(tmp_path / "x.npy", X)
    flags = [f"--no-{name}" for name in each.options]
    command = [build_dir / "bin" / "tdreduce", each.op, "x.npy", "--dim", "0", "--json", *flags]
    assert_agree(json.loads(run(*command, "--local", cwd=tmp_path)), each.scipys(X))
