"""NumPy arrays to and from torch, without the client's help."""

import numpy as np
import torch


def to_torch(x):
    if x.dtype.name == "bfloat16":
        return torch.tensor(x.astype(np.float32)).bfloat16()
    return torch.tensor(x)


def to_numpy(tensor):
    if tensor.dtype == torch.bfloat16:
        return tensor.float().numpy().astype("bfloat16")
    return tensor.numpy()


def layout(td):
    """The keys in order, and every batch size, dim name and shape."""
    if isinstance(td, torch.Tensor):
        return list(td.shape)
    return list(td.batch_size), list(td.names), [(key, layout(value)) for key, value in td.items()]
