"""Masks, weights and padded indices in files that no message holds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.usefixtures("small_messages")

REFUSED = 4
RANDOM = np.random.default_rng(0)
SQUARE = RANDOM.normal(size=(780, 780))  # Two tiles.


@pytest.mark.parametrize("dim", [0, 1])
def test_weights_lie_along_the_reduced_dim_of_a_square(cli, dim):
    w = RANDOM.integers(1, 9, 780)
    got = cli.arrays(f"mean x.npy --dim {dim} --weights-file w.npy", x=SQUARE, w=w)["mean"]
    assert_allclose(got, np.average(SQUARE, dim, w), atol=1e-13)


def test_an_ambiguous_mask_is_refused(cli):
    cli.save(x=SQUARE, m=SQUARE[0] > 0)
    error = cli.error(REFUSED, "sum x.npy --dim 0 --mask-file m.npy")
    assert "[780, 1] for dim 0, or [1, 780] for dim 1" in error


@pytest.mark.parametrize(("dims", "lacking"), [((1,), 2), ((0, 2), 1)])
def test_a_mask_lies_along_the_first_or_the_reduced_dims(cli, dims, lacking):
    x = SQUARE.reshape(60, 78, 130)
    m = x.take(0, lacking) > 0
    got = cli.arrays(f"sum x.npy --dim {','.join(map(str, dims))} --mask-file m.npy", x=x, m=m)
    assert_allclose(got["sum"], x.sum(dims, where=np.expand_dims(m, lacking)), atol=1e-12)


@pytest.mark.parametrize("count", [5, 60_000])
def test_a_row_that_the_mask_drops_may_have_any_index(cli, count):
    x = SQUARE.reshape(-1, 2)
    m = RANDOM.random(len(x)) < 0.8
    i = np.where(m, RANDOM.integers(0, count, len(x)), -1)
    command = "segment_reduce x.npy --index-file i.npy --mask-file m.npy"
    expected = np.zeros((i.max() + 1, 2))
    np.add.at(expected, i[m], x[m])
    assert_allclose(cli.arrays(command, x=x, i=i, m=m)["sum"], expected, atol=1e-10)
    row = np.flatnonzero(~m)[-1]
    m[row] = True
    cli.save(m=m)
    assert f"the index at [{row}] is out of range" in cli.error(REFUSED, command)


def test_a_long_running_maximum_of_integers_needs_a_fill_value(cli):
    x, m = RANDOM.integers(0, 10**9, 700_000), np.arange(700_000) >= 600_000
    command = "cummax x.npy --dim 0 --mask-file m.npy"
    cli.save(x=x, m=m)
    assert "fill_value" in cli.error(REFUSED, command)
    expected = np.maximum.accumulate(np.where(m, x, -7))
    assert_array_equal(cli.arrays(f"{command} --fill-value -7")["cummax"], expected)
