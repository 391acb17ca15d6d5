"""`reverse`, `reset` and `discount`, against a plain loop."""

import numpy as np
import pytest

from tdreduce import InvalidArgumentError, Reduction

RANDOM = np.random.default_rng(0)
REWARD = RANDOM.normal(size=(6, 6, 2))
DONE = RANDOM.random((6, 6)) < 0.3
RETURNS = {"reverse": True, "discount": 0.9}


def returns(reward, done, discount=0.9):
    """The discounted sum of the rewards from each step to the end of its episode, along dim 0."""
    result, carry = np.empty(reward.shape), 0
    for step in reversed(range(len(reward))):
        result[step] = carry = reward[step] + discount * np.where(done[step], 0, carry)
    return result


EXPECTED = returns(REWARD, DONE[..., None])


def test_a_reset_lies_on_each_leaf_as_a_mask_does(client, assert_same):
    assert_same(client.cumsum(REWARD, 0, reset=DONE, **RETURNS), EXPECTED)
    assert_same(client.cumsum(REWARD, 0, reset=DONE[..., None] * 1.0, **RETURNS), EXPECTED)
    steps = {"reward": REWARD, "length": np.ones((6, 6), int), "done": DONE}
    assert_same(
        client.cumsum(steps, 0, batch_size=[6, 6], reset="done", **RETURNS),
        {"reward": EXPECTED, "length": returns(steps["length"], DONE)},
    )
    with pytest.raises(InvalidArgumentError, match=r"reset of shape \[6\] is ambiguous"):
        client.cumsum(REWARD[..., 0], 0, reset=DONE[0])


def test_the_options_go_to_the_ops_that_take_them(client):
    ops = {"sum": "sum", "to_go": "cumsum", "best": Reduction("cummax", reverse=False)}
    results = client.stats([4, 2, 8], ops, reverse=True, discount=0.5, reset=[0, 1, 0])
    assert results == {
        "sum": 14,
        "to_go": [5, 2, 8],
        "best": [4, 2, 8],
    }
    values, indices = client.cummax([3, 1, 3, 2], reverse=True)
    assert (values, indices) == ([3, 3, 3, 2], [0, 2, 2, 3])


def test_a_step_that_is_left_out_does_not_discount_but_may_reset(client):
    x, mask = [8.0, np.nan, 0.0, np.nan, 1.0], [1, 0, 1, 0, 1]
    got = client.cumsum(x, discount=0.5, mask=mask, reset=[0, 0, 0, 1, 0])
    assert got == [8, 8, 4, 0, 1]


def test_a_line_longer_than_a_tile_and_a_message(client, small_client):
    done = np.arange(1_200_000) % 500_000 == 499_999
    left = np.minimum(500_000 - np.arange(done.size) % 500_000, np.arange(done.size, 0, -1))
    exact = -np.expm1(left * np.log(0.99999)) / (1 - 0.99999)
    options = {"reverse": True, "discount": 0.99999, "reset": done}
    ours = client.cumsum(np.ones(done.size, np.float32), **options)
    np.testing.assert_allclose(ours, exact, 2**-23)
    np.testing.assert_array_equal(
        small_client.cumsum(np.ones(done.size, np.float32), **options), ours
    )


def test_streams_of_whole_episodes_and_dask(client, assert_same):
    by_env = [{"r": REWARD[:, [env], 0].T, "done": DONE[:, [env]].T} for env in range(6)]
    got = client.stream(by_env, ["cumsum"], dim=1, reset="done", **RETURNS)
    assert_same(got, {"cumsum": {"r": EXPECTED[..., 0].T}})
    lazy = pytest.importorskip("dask.array").from_array(REWARD, chunks=(2, 3, 1))
    assert_same(client.cumsum(lazy, 0, reset=DONE, **RETURNS).compute(), EXPECTED)


def test_in_an_expression(client, assert_same):
    def centred(reward, done):
        to_go = reward.cumsum(0, reset=done, **RETURNS)
        return to_go - to_go.mean()

    assert_same(client.evaluate(centred, REWARD, DONE), EXPECTED - EXPECTED.mean())
    with pytest.raises(InvalidArgumentError, match="cumsum has no gradient"):
        client.value_and_grad(lambda reward: centred(reward, DONE).sum(), REWARD)


@pytest.mark.parametrize(
    ("op", "options", "cause"),
    [
        ("cumsum", {"discount": 1.5}, "discount is 1.5; expected a number from 0 to 1"),
        ("cumsum", {"discount": np.nan}, "discount is nan"),
        ("cumsum", {"discount": [0.9, 0.8]}, "discount must be a number"),
        ("cumsum", {"discount": 0.5, "dtype": "int64"}, "is a float"),
        ("cumsum", {"reverse": 1}, "reverse must be True or False"),
        ("cumsum", {"reset": [0, 1]}, r"reset of shape \[2\] cannot be broadcast"),
        ("cumprod", {"discount": 0.5}, "discount applies only to cumsum"),
        ("softmax", {"reverse": True}, "reverse applies only to cumsum, cumprod"),
        ("sum", {"reset": [0, 1, 0]}, "reset applies only to cumsum, cumprod"),
    ],
)
def test_bad_options(client, op, options, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        getattr(client, op)([1, 2, 3], **options)
