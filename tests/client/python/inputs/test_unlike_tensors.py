"""Lists and iterators of tensors that are not stacked."""

import numpy as np
import pytest

import tdreduce

W, B = np.array([[3.0, 0.0], [0.0, 4.0]]), np.array([12.0])


def test_a_list_of_unlike_arrays_gives_a_list(client):
    assert client.norm([W, B]) == [5, 12]
    assert client.norm((W, B), reduce=True) == 13
    assert client.norm({"layers": [(W, B), (B, None)]}) == {"layers": [(5, 12), (12, None)]}
    assert client.norm([[W, W], [B, B]], select="1") == [np.hypot(12, 12)]
    assert client.sum([W, B], mask=[W > 3, B > 0]) == [4, 12]
    assert client.norm([None, W]) == [None, 5]


def test_a_list_of_like_arrays_is_still_stacked(client):
    assert client.sum([W, W.astype(np.int8)]) == 14
    assert client.sum([[B, B], [B, B]], dim=1).tolist() == [[24], [24]]


def test_an_iterator_is_never_stacked(client):
    assert client.norm(iter([W, W])) == client.norm({1: W, 2: W}.values()) == [5, 5]
    assert client.norm({"p": iter([W, B])}, select="*.1") == {"p": [12]}
    assert client.norm(iter({"w": W, "b": B}.items()), exclude="b") == {"w": 5}
    assert client.evaluate(lambda ps: ps.sum(reduce=True), iter([W, B])) == 19


@pytest.mark.parametrize(
    ("kind", "items", "complaint"),
    [
        (iter, [], "empty; it may be used up"),
        (iter, [{"x": W}], "stream takes"),
        (iter, [("w", W), ("w", B)], "a name of its own"),
        (iter, [("w", W), B], "a name of its own"),
        (list, [{"x": W}, {"x": B}], "key 'x'.*not a rectangular"),
        (list, [W, [1.0]], "not a rectangular"),
    ],
)
def test_what_is_neither_is_refused(client, kind, items, complaint):
    with pytest.raises(tdreduce.InvalidArgumentError, match=complaint):
        client.sum(kind(items))
