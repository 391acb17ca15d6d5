"""Dotted names and patterns in select and exclude, and operands that are named by key."""

import fnmatch
import random

import numpy as np
import pytest

import tdreduce

FLAT = {"enc.0.w": [1], "enc.0.b": [2], "enc.10.w": [4], "encore": [8], "head.w": [16]}
NESTED = {
    "enc": {0: {"w": [1], "b": [2]}, 10: {"w": [4]}},
    "encore": [8],
    "head": {"w": [16]},
}


@pytest.mark.parametrize("data", [FLAT, NESTED], ids=["flat", "nested"])
@pytest.mark.parametrize(
    ("options", "total"),
    [
        ({"select": "enc"}, 7),
        ({"select": "enc*"}, 15),
        ({"select": "enc.0.b"}, 2),
        ({"select": "enc.?"}, 3),
        ({"select": "*.w"}, 21),
        ({"select": ["*.b", "head"]}, 18),
        ({"exclude": "*.w"}, 10),
        ({"select": "enc", "exclude": "*0.w"}, 2),
    ],
    ids=str,
)
def test_a_name_means_the_same_in_a_flat_and_a_nested_dict(client, data, options, total):
    assert client.sum(data, reduce=True, **options) == total
    assert client.stream([data], ["sum"], reduce=True, **options) == {"sum": total}
    assert client.evaluate(lambda d: d.sum(reduce=True), data, **options) == total
    assert client.evaluate(lambda d: d.sum(reduce=True, **options), data) == total


def test_an_exact_key_wins(client):
    data = {"a*": [1], "ab": [2], "a": {"b": [4], "b.c": [8], "?": [16]}, "a.b": [32]}
    assert client.sum(data, select="a*") == {"a*": 1}
    assert client.sum(data, select="a.b") == {"a.b": 32}
    assert client.sum(data, select="a.?") == {"a": {"?": 16}}
    assert client.sum(data, select="a", reduce=True) == 28
    assert client.sum(data, select=("a", "b")) == {"a": {"b": 4}}
    with pytest.raises(tdreduce.InvalidArgumentError, match=r"no key \('a', 'b\*'\)"):
        client.sum(data, select=("a", "b*"))


def test_patterns_agree_with_fnmatch(client):
    rng = random.Random(0)
    names = {"".join(rng.choices("ab.[\\\n", k=rng.randint(1, 6))) for _ in range(200)}
    data = dict.fromkeys(names, 1)
    for _ in range(100):
        pattern = "".join(rng.choices("ab.[\\?**", k=rng.randint(0, 4))) + rng.choice("?*")
        glob = pattern.replace("[", "[[]")
        expected = {n for n in names if any(fnmatch.fnmatchcase(n, glob + s) for s in ("", ".*"))}
        always = {pattern.replace("?", "c").replace("*", "c"): 1}
        assert client.sum(data | always, select=pattern).keys() == expected | always.keys()


def test_a_pattern_with_many_stars_is_refused_at_once(client):
    with pytest.raises(tdreduce.InvalidArgumentError, match="no key"):
        client.sum({"a" * 500: 1}, select="*a" * 40 + "*b")


@pytest.mark.parametrize("option", ["select", "exclude"])
def test_a_pattern_must_match(client, option):
    with pytest.raises(tdreduce.InvalidArgumentError, match=r"no key '\*\.bias'"):
        client.sum(NESTED, **{option: ["enc", "*.bias"]})
    with pytest.raises(tdreduce.InvalidArgumentError, match=r"no batch has the key '\*\.bias'"):
        client.stream([FLAT, FLAT], ["sum"], **{option: ["enc", "*.bias"]})


def test_a_pattern_may_match_only_some_batches(client):
    shards = [{"a.w": [1], "a.b": [2]}, {"c.w": [4]}]
    assert client.stream(shards, ["sum"], exclude="*.b") == {"sum": {"a.w": 1, "c.w": 4}}


def test_a_pattern_gets_past_what_cannot_be_read(client, tmp_path):
    np.savez(tmp_path / "x.npz", **{"a.w": [1, 2], "meta": np.array([{}], object)})
    with np.load(tmp_path / "x.npz") as file:
        assert client.sum(file, select="*.w") == {"a.w": 3}
    loop = {"a.w": [1]}
    loop.update(left=loop, right=loop)
    assert client.sum(loop, select="*.w") == {"a.w": 1}


STEPS = {"loss": [1.0, 2.0, 9.0], "next": {"valid": [1, 1, 0], "w": [3, 1, 5]}, "id": [1, 0, 1]}


@pytest.mark.parametrize("key", ["next.valid", ("next", "valid")], ids=str)
@pytest.mark.parametrize("option", ["mask", "where", "weights"])
def test_an_operand_may_be_a_key(client, option, key):
    expected = {"loss": 1.5, "next": {"w": 2}, "id": 0.5}
    assert client.mean(STEPS, **{option: key}) == expected
    assert client.stream([STEPS, STEPS], ["mean"], **{option: key}) == {"mean": expected}
    assert client.evaluate(lambda d: d.mean(**{option: key}), STEPS) == expected
    assert client.mean(STEPS, select="loss", **{option: key}) == {"loss": 1.5}
    assert client.mean(STEPS, exclude=["next", "id"], **{option: key}) == {"loss": 1.5}


def test_an_operand_is_reduced_only_if_select_has_its_very_name(client):
    assert client.sum(STEPS, mask="id", select="id") == {"id": 2}
    assert client.sum(STEPS, mask="id", select=["i?", "loss"]) == {"loss": 10}
    assert client.sum(STEPS, mask="next.w", select=("next", "w")) == {"next": {"w": 9}}


def test_an_index_may_be_a_key(client):
    result = client.segment_reduce(STEPS, "id", mask="next.valid", weights="next.w")
    assert result == {"loss": [2, 3], "next": {}}


def test_a_key_of_stacked_dicts(client):
    clients = [{"w": np.full(64, 1.0), "rows": 1}, {"w": np.full(64, 5.0), "rows": 3}]
    assert client.mean(clients, dim=0, weights="rows")["w"].tolist() == [4] * 64


@pytest.mark.parametrize(
    ("data", "key", "complaint"),
    [
        (STEPS, "valid", "mask: the input has no key 'valid'"),
        (STEPS, "next.*", "no key"),
        (STEPS, ("loss", "x"), "no key"),
        ([1, 2], "valid", "not a dict"),
        ({"a": {"b.c": 1}, "a.b": {"c": 1}}, "a.b.c", "may be"),
        ({"a": [1], "name": "text"}, "name", "mask: cannot reduce a builtins.str"),
    ],
)
def test_a_key_that_names_no_one_tensor_is_refused(client, data, key, complaint):
    with pytest.raises(tdreduce.InvalidArgumentError, match=complaint):
        client.sum(data, mask=key)
