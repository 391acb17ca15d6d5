"""Turns the lines that bench.cc and torch_bench.py print into Markdown tables."""

from __future__ import annotations

SWEEP = "sweep "


def target(case: str, peer: str) -> float | None:
    """The least that our speed should be, as a multiple of the peer's."""
    if "+" in case:
        return {"torch": 2.0}.get(peer)
    return {"cub": 0.85, "copy": 0.85, "torch": 1.0, "tensordict": 10.0}.get(peer)


def parse_times(output: str) -> dict[str, dict[str, float]]:
    """Seconds, by case and by who took them, for the cases in which ours were timed."""
    times: dict[str, dict[str, float]] = {}
    for fields in (line.split("\t") for line in output.splitlines()):
        if len(fields) == 3:
            times.setdefault(fields[0], {})[fields[1]] = float(fields[2])
    return {case: row for case, row in times.items() if "ours" in row}


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |\n" for row in (header, *rows)]
    return "".join([lines[0], "|---" * len(header) + "|\n", *lines[1:]])


def beside_peers(times: dict[str, dict[str, float]]) -> str:
    def ratio(case: str, peer: str) -> str:
        speed = times[case][peer] / times[case]["ours"]
        least = target(case, peer)
        return f"{peer} {speed:.2f}" + (f" (misses {least})" if least and speed < least else "")

    rows = [
        [case, f"{row['ours'] * 1e3:.3f}", ", ".join(ratio(case, p) for p in row if p != "ours")]
        for case, row in times.items()
        if not case.startswith(SWEEP)
    ]
    return table(["Case", "Ours, ms", "Our speed as a multiple of"], rows)


def beside_the_cpu(times: dict[str, dict[str, float]]) -> str:
    """The GPU's speed from host memory as a multiple of the CPU engine's, by size."""
    speeds: dict[tuple[str, str], dict[int, str]] = {}
    for case, row in times.items():
        if case.startswith(SWEEP):
            _, op, size = case.split()
            for cpu in (who for who in row if who != "ours"):
                speeds.setdefault((cpu, op), {})[int(size)] = f"{row[cpu] / row['ours']:.2f}"
    sizes = sorted({size for row in speeds.values() for size in row})
    names = [f"{size >> 20} MiB" if size >> 20 else f"{size >> 10} KiB" for size in sizes]
    rows = [[op, cpu, *(row.get(size, "") for size in sizes)] for (cpu, op), row in speeds.items()]
    return table(["Op", "CPU", *names], rows)


def render(output: str) -> str:
    times = parse_times(output)
    return f"{beside_peers(times)}\n{beside_the_cpu(times)}"
