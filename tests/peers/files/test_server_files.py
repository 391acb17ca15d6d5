"""The gpt2 folder, as the Hugging Face cache lays it out, read by a server where it lies."""

import contextlib
import select
import socket
import threading
from pathlib import Path

import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors import safe_open

import tdreduce


@contextlib.contextmanager
def counting_relay(address):
    """Gives a loopback address that leads to `address`, and the sizes of all that is sent to it."""
    host, port = address.split(":")
    sent = []

    def relay(listener):
        with listener.accept()[0] as near, socket.create_connection((host, int(port))) as far:
            while ready := select.select([near, far], [], [], 120)[0]:
                if not (data := ready[0].recv(1 << 16)):
                    return
                sent.append(len(data) if ready[0] is near else 0)
                (far if ready[0] is near else near).sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, args=[listener], daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}", sent


def test_statistics_of_gpt2_take_under_4_kib_to_ask_for(start_server):
    hf_hub_download("openai-community/gpt2", "config.json")
    weights = Path(hf_hub_download("openai-community/gpt2", "model.safetensors"))
    cache = weights.parents[3]
    server = start_server(f"--data_root={cache}", "--max_memory_mb=256")
    folder = tdreduce.ServerPath(weights.parent.relative_to(cache))
    with counting_relay(server.address) as (address, sent), tdreduce.Client(address) as client:
        found = client.stats(folder, ["mean", "std", "amin", "amax"], dtype="float64")
        assert sum(sent) < 4096  # With HTTP/2's own bytes.
        sent.clear()
        table = client.describe(folder, exclude="*.attn.bias")
        assert sum(sent) < 4096

    with safe_open(weights, "pt") as file:
        keys = file.keys()
        assert sorted(found["mean"]) == sorted(keys)
        assert (len(keys), len(table)) == (160, 148)
        for key in keys:
            x = file.get_tensor(key).double()
            scale = x.abs().mean().item()
            assert found["mean"][key] == pytest.approx(x.mean().item(), rel=0, abs=1e-13 * scale)
            assert found["std"][key] == pytest.approx(x.std().item(), rel=1e-12)
            assert (found["amin"][key], found["amax"][key]) == tuple(map(float, torch.aminmax(x)))
