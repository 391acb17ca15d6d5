"""Times calls on CUDA tensors beside torch, tensordict and torch.compile, for speed_table.py.

    python3 torch_bench.py SECONDS

Each of our results is first compared with torch's in float64. torch.compile comes last, and gets
what is left of the time. With the host harness for a GPU, the tensors are small and on the host.
"""

from __future__ import annotations

import importlib.util
import os
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

import tdreduce

ON_GPU = not os.environ.get("TDREDUCE_NATIVE_ON_HOST")
DEVICE = "cuda" if ON_GPU else "cpu"
ROWS, WIDTH, LEAVES = (1 << 18, 1024, 1000) if ON_GPU else (256, 64, 10)
LONGEST_COMPILATION_SECONDS = 20


class Case(NamedTuple):
    name: str
    inputs: tuple[Any, ...]
    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    peer: str = "torch"
    compiles: bool = True
    tolerance: float = 1e-6


def reduction(client: tdreduce.Client, x: torch.Tensor, ops: list[str], view: str) -> Case:
    dim = {"all": None, "dim 0": 0, "dim 1": 1}[view]
    return Case(
        f"{'+'.join(ops)}, {view}",
        (x,),
        lambda x: client.stats(x, ops, dim=dim),
        lambda x: {op: getattr(x, op)(dim=(0, 1) if dim is None else dim) for op in ops},
        compiles=view == "dim 0",
    )


def deterministic_scatter_mean(base: Any, index: Any, src: Any) -> Any:
    """The fair peer for our scatter, whose bits are the same in every run."""
    torch.use_deterministic_algorithms(True)
    try:
        return base.scatter_reduce(0, index, src, "mean", include_self=False)
    finally:
        torch.use_deterministic_algorithms(False)


def squared_error(x: Any, y: Any) -> Any:
    return (x - y).square().mean()


def make_cases(c: tdreduce.Client) -> list[Case]:
    """In the order in which they get their turn with torch.compile."""
    x = torch.rand(ROWS, WIDTH, device=DEVICE)
    a, b = x[: ROWS // 4], x[ROWS // 4 : ROWS // 2]
    src = a.view(-1, 64)
    base = src.new_zeros(len(src) // 16, 64)
    index = torch.randint(len(base), (len(src), 1), device=DEVICE).expand_as(src)
    leaves = {str(i): torch.rand(64, 16, device=DEVICE) for i in range(LEAVES)}
    questions = (["mean", "var", "amin", "amax"], ["sum"], ["var"], ["mean"], ["amax"])
    return [
        Case("mean((x - y)^2)", (a, b), lambda *xy: c.evaluate(squared_error, *xy), squared_error),
        *(reduction(c, x, ops, view) for ops in questions for view in ("all", "dim 0", "dim 1")),
        Case(
            "masked sum, dim 0",
            (a, b < 0.5),
            lambda a, mask: c.sum(a, dim=0, mask=mask),
            lambda a, mask: torch.where(mask, a, 0).sum(0),
        ),
        Case("softmax, dim 1", (a,), lambda a: c.softmax(a, dim=1), lambda a: a.softmax(1)),
        Case("logsumexp, dim 1", (a,), lambda a: c.logsumexp(a, dim=1), lambda a: a.logsumexp(1)),
        Case("cumsum, dim 1", (a,), lambda a: c.cumsum(a, dim=1), lambda a: a.cumsum(1)),
        Case(
            "bfloat16 var, dim 0",
            (a.bfloat16(),),
            lambda a: c.var(a, dim=0),
            lambda a: a.var(0),
            tolerance=2**-7,
        ),
        Case(
            "median, dim 1",
            (a,),
            lambda a: c.quantile(a, 0.5, dim=1, interpolation="lower"),
            lambda a: a.median(1).values,
            compiles=False,
        ),
        Case(
            "top 10, dim 1",
            (a,),
            lambda a: c.topk(a, 10).values,
            lambda a: a.topk(10).values,
            compiles=False,
        ),
        Case(
            "histogram of 256 bins",
            (a,),
            lambda a: c.histogram(a, 256, (0, 1)).counts,
            lambda a: a.histc(256, 0, 1),
            compiles=False,
        ),
        Case(
            "scatter mean",
            (base, index, src),
            lambda base, index, src: c.scatter_reduce(base, 0, index, src, "mean", False),
            deterministic_scatter_mean,
            compiles=False,
        ),
        Case(
            "var, 1000 leaves",
            (leaves,),
            lambda leaves: c.var(leaves, dim=0, batch_size=[64]),
            lambda leaves: {key: leaf.var(0) for key, leaf in leaves.items()},
            peer="torch by leaf",
            compiles=False,
        ),
    ]


def in_float64(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: in_float64(entry) for key, entry in value.items()}
    return value.double() if value.is_floating_point() else value


def print_time(name: str, who: str, work: Callable[..., Any], inputs: tuple[Any, ...]) -> None:
    """Times five calls at once, so that torch's launches overlap, after five to warm up."""
    wait = torch.cuda.synchronize if ON_GPU else lambda: None
    calls, rounds = (5, 6) if ON_GPU else (1, 2)
    runs: list[float] = []
    while len(runs) < 2 or (len(runs) < rounds and sum(runs) * calls < 1):
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            work(*inputs)
        wait()
        runs.append((time.perf_counter() - start) / calls)
    print(f"time\t{name}\t{who}\t{statistics.median(runs[1:])}", flush=True)


def check_and_time(client: tdreduce.Client, case: Case) -> bool:
    """Marks its start and its success as GoogleTest does, so that run.py can name a failure."""
    title = "Torch." + case.name.replace(" ", "_")
    print(f"[ RUN      ] {title}", flush=True)
    try:
        print_time(case.name, case.peer, case.theirs, case.inputs)
        actual = case.ours(*case.inputs)
        metrics = client.last_metrics
        if metrics is None or metrics.device != "cuda":
            raise AssertionError(f"it did not run on the GPU: {metrics}")
        expected = case.theirs(*map(in_float64, case.inputs))
        torch.testing.assert_close(actual, expected, rtol=case.tolerance, atol=0, check_dtype=False)
        print_time(case.name, "call", case.ours, case.inputs)
    except Exception:
        traceback.print_exc()
        return False
    print(f"[       OK ] {title}", flush=True)
    return True


def time_tensordict(case: Case) -> None:
    if importlib.util.find_spec("tensordict"):
        td = importlib.import_module("tensordict").TensorDict(*case.inputs, batch_size=[64])
        print_time(case.name, "tensordict", lambda: td.var(dim=0), ())


def time_compiled(cases: list[Case], deadline: float) -> None:
    """It needs Triton and a C compiler, so a host where it fails is no fault of ours."""
    for case in cases:
        if time.monotonic() + LONGEST_COMPILATION_SECONDS > deadline:
            print(f"note\tTime ran out for torch.compile, from {case.name} on.")
            return
        torch.compiler.reset()  # Cases that share code would count against its limit of variants.
        backend = "inductor" if ON_GPU else "eager"
        compiled = torch.compile(case.theirs, dynamic=False, backend=backend)
        try:
            print_time(case.name, "torch.compile", compiled, case.inputs)
        except Exception as error:
            traceback.print_exc()
            print(f"note\ttorch.compile does not work on this host: {type(error).__name__}.")
            return


def main() -> int:
    deadline = time.monotonic() + float(sys.argv[1])
    print(f"note\ttorch {torch.__version__}, on Python {sys.version.split()[0]}.")
    torch.manual_seed(0)
    client = tdreduce.Client.local(device="cuda")
    cases = make_cases(client)
    passed = [check_and_time(client, case) for case in cases]
    time_tensordict(cases[-1])
    time_compiled([case for case in cases if case.compiles], deadline)
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
