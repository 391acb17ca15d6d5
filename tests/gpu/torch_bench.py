"""Times torch and tensordict on the cases of bench.cc, and prints lines in the same form."""

import importlib.util
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch


def median_seconds(work: Callable[[], object]) -> float:
    """Times ten calls at once, so that launches overlap and synchronising costs little."""
    runs = []
    for _ in range(10):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(10):
            work()
        torch.cuda.synchronize()
        runs.append((time.perf_counter() - start) / 10)
    return statistics.median(runs[1:])


def reduce_each(x: torch.Tensor, ops: str, dims: tuple[int, ...]) -> list[torch.Tensor]:
    return [getattr(x, op)(dim=dims) for op in ops.split("+")]


def scatter_mean_seconds(src: torch.Tensor) -> float:
    """In torch's deterministic mode, since our bits repeat too."""
    rows, columns = src.shape
    base = src.new_zeros(rows // 16, columns)
    index = torch.randint(len(base), (rows, 1), device=src.device).expand_as(src)
    torch.use_deterministic_algorithms(True)
    try:
        return median_seconds(
            partial(base.scatter_reduce, 0, index, src, "mean", include_self=False)
        )
    finally:
        torch.use_deterministic_algorithms(False)


def main() -> None:
    x = torch.rand(1 << 18, 1024, device="cuda")
    for ops in ("sum", "mean", "var", "amax", "mean+var+amin+amax"):
        for view, dims in (("all", (0, 1)), ("dim 0", (0,)), ("dim 1", (1,))):
            seconds = median_seconds(partial(reduce_each, x, ops, dims))
            print(f"{ops}, {view}\ttorch\t{seconds}")

    if importlib.util.find_spec("tensordict"):
        leaves = {str(i): torch.rand(64, 16, device="cuda") for i in range(1000)}
        td = importlib.import_module("tensordict").TensorDict(leaves, batch_size=[64])
        print(f"var, 1000 leaves\ttensordict\t{median_seconds(lambda: td.var(dim=0))}")

    a, b = x[: 1 << 16], x[1 << 16 : 1 << 17]
    halves, mask = a.bfloat16(), b < 0.5
    cases: dict[str, Callable[[], object]] = {
        "bfloat16 var, dim 0": lambda: halves.var(0),
        "masked sum, dim 0": lambda: torch.where(mask, a, 0).sum(0),
        "logsumexp, dim 1": lambda: a.logsumexp(1),
        "softmax, dim 1": lambda: a.softmax(1),
        "cumsum, dim 1": lambda: a.cumsum(1),
        "median, dim 1": lambda: a.median(1),
        "mean((x - y)^2)": lambda: (a - b).square().mean(),
    }
    for name, work in cases.items():
        print(f"{name}\ttorch\t{median_seconds(work)}")
    print(f"scatter mean\ttorch\t{scatter_mean_seconds(a.view(-1, 64))}")


if __name__ == "__main__":
    main()
