"""An error names a position in the caller's own tensor, or none, however the input was cut."""

import re

import dask.array as da
import numpy as np
import pytest

from tdreduce import InvalidArgumentError

X = np.ones((60, 70))


def positions(call, fault):
    with pytest.raises(InvalidArgumentError, match=fault) as refusal:
        call()
    return re.findall(r" at (\[.*?\])", str(refusal.value))


@pytest.mark.parametrize("place", [(50,), (50, 0), (50, 33)], ids=str)
@pytest.mark.parametrize("dim", [0, 1])
def test_a_bad_weight(client, outlining_client, place, dim):
    weights = np.ones((60, 70 if place[-1] == 33 else 1)[: len(place)])
    weights[place] = -1
    lazy = da.from_array(X, (16, 32))
    for each in (client, outlining_client):
        placed = (
            lambda each=each: each.mean(X, dim, weights=weights),
            lambda each=each: each.mean({"x": X}, dim, weights=weights),
            lambda each=each: each.segment_reduce(X, np.arange(60) % 3, weights=weights),
        )
        for call in placed:
            assert positions(call, "weight.* is -1") == [str(list(place))]
        others = (
            lambda each=each: each.stream([X], ["mean"], dim, weights=weights),
            lambda each=each: each.stream([{"x": X}], ["mean"], dim, weights=weights),
            lambda each=each: each.mean(lazy, dim, weights=weights).compute(),
        )
        for call in others:
            assert positions(call, "weight.* is -1") in ([], [str(list(place))])


def test_a_bad_weight_in_the_order_of_axis(client):
    weights = np.ones((4, 2))
    weights[3, 1] = -1
    got = positions(lambda: client.mean(np.ones((2, 3, 4)), axis=(2, 0), weights=weights), "is -1")
    assert got == ["[3, 1]"]


def test_a_bad_index_in_a_dask_block(client):
    index = np.where(np.arange(60) == 50, 9, 0)
    lazy = client.segment_reduce(da.from_array(X, 16), da.from_array(index, 16), num_segments=3)
    assert positions(lazy.compute, "index.* is 9") in ([], ["[50]"])
