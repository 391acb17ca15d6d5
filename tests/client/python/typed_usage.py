"""Checked by mypy, never run. Under --strict an ignore that is not needed is an error too."""

from typing import Any, assert_type

import tdreduce


def blocking(client: tdreduce.Client) -> None:
    assert_type(client.capabilities(), tdreduce.Capabilities)
    assert_type(client.stats([1], ["mean"], dim=0, ddof=0), dict[str, Any])
    assert_type(client.last_metrics, tdreduce.Metrics | None)
    client.var([1], axis=[0], keepdims=True, correction=0.5, select=["a", ("b", "c")])
    client.mean([1], correction=0)  # type: ignore[call-arg]
    client.var([1], dim=0.5)  # type: ignore[arg-type]
    client.sum([1], device="tpu")  # type: ignore[arg-type]


async def awaited(client: tdreduce.AsyncClient) -> None:
    assert_type(await client.capabilities(), tdreduce.Capabilities)
    assert_type(await client.stats([1], {"l1": tdreduce.Reduction("norm", p=1)}), dict[str, Any])
    await client.norm([1], p=1)
    client.mean([1])  # type: ignore[unused-coroutine]
