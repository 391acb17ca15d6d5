"""Masks, weights and padded indices in files that the C++ SDK has to cut."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

REFUSED = 4
RANDOM = np.random.default_rng(0)
SQUARE = RANDOM.normal(size=(600, 600))  # About three messages.


@pytest.fixture
def cli(cli, small_server):
    cli.address = small_server.address
    return cli


@pytest.fixture
def result(cli, tmp_path):
    def run(arguments, error=None, **arrays):
        for name, array in arrays.items():
            np.save(tmp_path / f"{name}.npy", array)
        if error:
            return cli.error(error, arguments)
        cli.text(f"{arguments} -o out.npy")
        return np.load(tmp_path / "out.npy")

    return run


@pytest.mark.parametrize("dim", [0, 1])
def test_weights_lie_along_the_reduced_dim_of_a_square(result, dim):
    w = RANDOM.integers(1, 9, 600)
    got = result(f"mean x.npy --dim {dim} --weights-file w.npy", x=SQUARE, w=w)
    assert_allclose(got, np.average(SQUARE, dim, w), atol=1e-13)


def test_an_ambiguous_mask_is_refused(result):
    error = result("sum x.npy --dim 0 --mask-file m.npy", REFUSED, x=SQUARE, m=SQUARE[0] > 0)
    assert "[600, 1] for dim 0, or [1, 600] for dim 1" in error


@pytest.mark.parametrize(("dims", "lacking"), [((1,), 2), ((0, 2), 1)])
def test_a_mask_lies_along_the_first_or_the_reduced_dims(result, dims, lacking):
    x = SQUARE.reshape(50, 60, 120)
    m = x.take(0, lacking) > 0
    got = result(f"sum x.npy --dim {','.join(map(str, dims))} --mask-file m.npy", x=x, m=m)
    assert_allclose(got, x.sum(dims, where=np.expand_dims(m, lacking)), atol=1e-12)


@pytest.mark.parametrize("count", [5, 60_000])
def test_a_row_that_the_mask_drops_may_have_any_index(result, count):
    x = SQUARE.reshape(-1, 2)
    m = RANDOM.random(len(x)) < 0.8
    i = np.where(m, RANDOM.integers(0, count, len(x)), -1)
    command = "segment_reduce x.npy --index-file i.npy --mask-file m.npy"
    expected = np.zeros((i.max() + 1, 2))
    np.add.at(expected, i[m], x[m])
    assert_allclose(result(command, x=x, i=i, m=m), expected, atol=1e-10)
    row = np.flatnonzero(~m)[-1]
    m[row] = True
    assert f"the index at [{row}] is -1" in result(command, REFUSED, m=m)


def test_a_long_running_maximum_of_integers_needs_a_fill_value(result):
    x, m = RANDOM.integers(0, 10**9, 400_000), np.arange(400_000) >= 200_000
    command = "cummax x.npy --dim 0 --mask-file m.npy"
    assert "fill_value" in result(command, REFUSED, x=x, m=m)
    expected = np.maximum.accumulate(np.where(m, x, -7))
    assert_array_equal(result(f"{command} --fill-value -7"), expected)
