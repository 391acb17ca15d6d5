"""Checked by mypy, never run. Under --strict an ignore that is not needed is an error too."""

from typing import Any, assert_type

import tdreduce


def blocking(client: tdreduce.Client) -> None:
    assert_type(client.capabilities(), tdreduce.Capabilities)
    client.stats([1], ["mean"], dim=0, ddof=0)
    assert_type(client.last_metrics, tdreduce.Metrics | None)
    client.var([1], axis=[0], keepdims=True, correction=0.5, select=["a", ("b", "c")])
    client.mean([1], correction=0)  # type: ignore[call-arg]
    client.var([1], dim=0.5)  # type: ignore[arg-type]
    client.sum([1], device="tpu")  # type: ignore[arg-type]
    client.mean([1], mask=[True], weights=[2], fill_value=0)
    client.quantile([1], [0.5], method="lower", group_depth=1)
    client.segment_reduce([1], [0], ["var", "count"], num_segments=2, correction=0)
    client.stream(iter([[1]]), ["mean"], 0, progress=True, return_partial=True)
    client.merge([tdreduce.Partial.load("saved")], like={"x": [1]})
    client.merge([b""])  # type: ignore[list-item]
    client.mean([1], return_partial=True)  # type: ignore[call-arg]
    client.amax([1], weights=[2])  # type: ignore[call-arg]
    client.softmax([1], 0, keepdims=True)  # type: ignore[call-arg]
    client.median([1], interpolation="cubic")  # type: ignore[arg-type]


def in_process() -> None:
    assert_type(tdreduce.Client.local(threads=2), tdreduce.Client)
    assert_type(tdreduce.AsyncClient.local(), tdreduce.AsyncClient)
    assert_type(tdreduce.capabilities(), tdreduce.Capabilities)
    tdreduce.var([1], dim=0, correction=0, out={})
    tdreduce.mean([1], correction=0)  # type: ignore[call-arg]


def traced(client: tdreduce.Client, x: tdreduce.Symbol) -> None:
    assert_type((1 - x).square().mean(dim=0, weights=x > 0).float() @ x, tdreduce.Symbol)
    assert_type(tdreduce.where(x == 0, tdreduce.randn(2, 3, seed=1), x).norm(1), tdreduce.Symbol)
    assert_type(client.value_and_grad(abs, 1.0, argnums=0), tuple[Any, Any])
    x.amax(weights=x)  # type: ignore[call-arg]
    x.flip(0)  # type: ignore[attr-defined]
    client.evaluate(abs, 1.0, dim=0)  # type: ignore[call-arg]


async def awaited(client: tdreduce.AsyncClient) -> None:
    assert_type(await client.capabilities(), tdreduce.Capabilities)
    await client.stats([1], {"l1": tdreduce.Reduction("norm", p=1)})
    await client.norm([1], p=1)
    await client.scatter_reduce([1], 0, [0], [2], "amax", include_self=False)
    client.mean([1])  # type: ignore[unused-coroutine]
