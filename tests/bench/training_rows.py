"""What a training loop calls in process: discounted returns, and an accumulator's updates."""

import functools
import re

import measure
import numpy as np
import torch

import tdreduce

_DISCOUNT = 0.99
_UPDATES = 100


def _looped_returns(reward, done):
    """Along dim 0, in the dtype of `reward`."""
    result, carry = np.empty_like(reward), 0
    for step in reversed(range(len(reward))):
        result[step] = carry = reward[step] + _DISCOUNT * np.where(done[step], 0, carry)
    return result


def _returns(client, dim):
    random = np.random.default_rng(0)
    reward = random.random((2048, 2048), np.float32)
    done = random.random(reward.shape) < 0.01
    by_time = [np.moveaxis(each, dim, 0) for each in (reward, done)]
    exact = np.moveaxis(_looped_returns(by_time[0].astype(np.longdouble), by_time[1]), 0, dim)
    return exact, {
        "ours": lambda: client.cumsum(reward, dim, reverse=True, discount=_DISCOUNT, reset=done),
        "numpy": lambda: np.moveaxis(_looped_returns(*by_time), 0, dim),
    }


def _updates(client, shape):
    """The peer does no more than reduce each batch."""
    batch = torch.from_numpy(np.random.default_rng(0).random(shape, np.float32))
    dims = (0, *range(2, len(shape)))

    def ours():
        running = client.accumulator(["mean", "var", "amin", "amax"], dim=dims)
        for _ in range(_UPDATES):
            running.update(batch)
        return running.result()["mean"]

    def peer():
        for _ in range(_UPDATES):
            (_, mean), *_ = torch.var_mean(batch, dims), batch.amin(dims), batch.amax(dims)
        return mean

    return batch.numpy().mean(dims, np.longdouble), {"ours": ours, "torch": peer}


_CASES = {
    "discounted returns, [2048, 2048], dim 0": (_returns, 0),
    "discounted returns, [2048, 2048], dim 1": (_returns, 1),
    f"accumulator, {_UPDATES} updates of [16, 64, 28, 28]": (_updates, (16, 64, 28, 28)),
    f"accumulator, {_UPDATES} updates of [32, 64]": (_updates, (32, 64)),
}


def run(args):
    for name, (prepare, argument) in _CASES.items():
        row = measure.Row(name, {})
        if not re.search(args.only, row.name):
            continue
        with tdreduce.Client.local(args.threads) as client:
            exact, runs = prepare(client, argument)
            runs = runs if args.peers else {"ours": runs["ours"]}
            for contender, call in runs.items():
                result, row.peak_bytes[contender] = measure.with_peak_bytes(call)
                flat = [np.asarray(result).ravel()], [exact.ravel()]
                row.ulps[contender] = measure.worst_ulps(*flat)
                if contender == "ours":
                    measure.require_accurate(row.name, *flat)
            timed = {each: functools.partial(measure.seconds, call) for each, call in runs.items()}
            row.seconds = measure.take_turns(timed, args.rounds)
        yield row
