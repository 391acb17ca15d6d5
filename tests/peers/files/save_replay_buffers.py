"""Saves replay buffers in the working directory, each with a NAME.npz of what it holds.

It runs in a process of its own, because importing torchrl changes how multiprocessing starts.
"""

import numpy as np
import torch
from tensordict import TensorDict, is_tensor_collection
from torchrl.data import (
    FlatStorageCheckpointer,
    LazyMemmapStorage,
    LazyTensorStorage,
    ReplayBuffer,
    TensorDictReplayBuffer,
)


def steps(*batch):
    following = {"reward": torch.rand(*batch, 1), "done": torch.zeros(*batch, 1, dtype=torch.bool)}
    return TensorDict({"obs": torch.rand(*batch, 5), "next": following}, batch)


def save(name, storage, *batches, **options):
    kind = TensorDictReplayBuffer if is_tensor_collection(batches[0]) else ReplayBuffer
    buffer = kind(storage=storage, **options)
    for batch in batches:
        buffer.extend(batch)
    buffer.dumps(name)
    held = storage.get(slice(None))
    held = TensorDict({"x": held} if torch.is_tensor(held) else held).flatten_keys(".")
    np.savez(name, **{key: tensor.numpy() for key, tensor in held.items()})


torch.manual_seed(0)
save("partly", LazyTensorStorage(10), steps(3))
save("mapped", LazyMemmapStorage(10), steps(3), steps(4))
save("wrapped", LazyTensorStorage(10), steps(8), steps(7))
# The next two both have a length of 6 and a batch size of [10, 2].
save("trajectories", LazyTensorStorage(10), steps(6, 2))
save("environments", LazyTensorStorage(20, ndim=2), steps(2, 3))
# Its cursor is 5, as that of a storage with ndim=2 and the same length would be.
save("wrapped_trajectories", LazyTensorStorage(10), steps(8, 2), steps(7, 2))
save("tensor", LazyTensorStorage(10), torch.rand(4, 2))
save("pytree", LazyTensorStorage(10), {"a": torch.rand(3, 2), "b": {"c": torch.rand(3)}})
save("flat", LazyTensorStorage(10), steps(3), checkpointer=FlatStorageCheckpointer())
