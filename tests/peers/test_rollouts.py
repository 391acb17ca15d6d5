"""Returns, advantages and episode totals of a real rollout, against torchrl's own."""

import numpy as np
import pytest
import scipy.signal
import torch
from torchrl.envs import Compose, GymEnv, InitTracker, RewardSum, SerialEnv, TransformedEnv
from torchrl.objectives.value.functional import generalized_advantage_estimate, reward2go


@pytest.fixture(scope="module")
def rollout():
    """Random play in two pendulums. Each episode is cut off after 25 steps, or 40."""
    makers = [lambda n=n: GymEnv("Pendulum-v1", max_episode_steps=n) for n in (25, 40)]
    env = TransformedEnv(SerialEnv(2, makers), Compose(InitTracker(), RewardSum()))
    env.set_seed(0)
    steps = env.rollout(110, break_when_any_done=False)
    env.close()
    assert steps["next", "done"].sum() == 6
    return steps


def test_discounted_returns_and_episode_totals(client, rollout):
    after = rollout["next"]
    returns = client.cumsum(
        after, dim="time", select="reward", reverse=True, discount=0.99, reset="done"
    )
    so_far = client.cumsum(after["reward"], dim=1, reset=rollout["is_init"])
    totals = so_far[after["done"]]

    assert (returns.batch_size, returns.names) == (after.batch_size, after.names)
    torch.testing.assert_close(returns["reward"], reward2go(after["reward"], after["done"], 0.99))
    torch.testing.assert_close(totals, after["episode_reward"][after["done"]])


def test_generalized_advantages(client, rollout):
    after = rollout["next"]
    value, next_value = (-each["observation"].square().sum(-1, True) for each in (rollout, after))

    def advantage(reward, value, next_value):
        error = reward + 0.99 * next_value * ~after["terminated"] - value
        return error.cumsum(1, reverse=True, discount=0.99 * 0.95, reset=after["done"])

    inputs = [each.double() for each in (after["reward"], value, next_value)]
    gamma, lmbda = torch.tensor([0.99, 0.95], dtype=torch.float64)
    expected, _ = generalized_advantage_estimate(
        gamma, lmbda, *inputs[1:], inputs[0], after["done"], after["terminated"]
    )
    torch.testing.assert_close(client.evaluate(advantage, *inputs), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("dim", [0, 1])
def test_a_discount_is_a_filter_and_reverse_is_a_flip(client, dim):
    x = np.random.default_rng(dim).integers(-3, 4, size=(300, 70))
    filtered = scipy.signal.lfilter([1], [1, -0.97], x, axis=dim)
    np.testing.assert_allclose(client.cumsum(x, dim, discount=0.97), filtered, atol=1e-12)
    values, indices = torch.tensor(x).flip(dim).cummax(dim)
    ours = client.cummax(torch.tensor(x), dim, reverse=True)
    assert torch.equal(ours.values, values.flip(dim))
    assert torch.equal(ours.indices, x.shape[dim] - 1 - indices.flip(dim))


def test_an_accumulator_in_forward_hooks(client):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU(inplace=True))
    images = torch.randn(20, 3, 8, 8)
    before_relu = model[0](images).detach()
    running = client.accumulator(["min", "std"], dim=(0, 2, 3))
    for name, layer in model.named_children():
        layer.register_forward_hook(lambda _, __, output, name=name: running.update({name: output}))
    for batch in images.split(6):
        model(batch).sum().backward()
    activations = {"0": before_relu, "1": before_relu.relu()}
    expected = {
        "min": {name: x.amin((0, 2, 3)) for name, x in activations.items()},
        "std": {name: x.std((0, 2, 3)) for name, x in activations.items()},
    }
    torch.testing.assert_close(running.result(), expected)
