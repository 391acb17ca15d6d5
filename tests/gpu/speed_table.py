"""Turns the lines that speed_test.cc and torch_bench.py print into Markdown.

Their fields are separated by tabs, and their times are in seconds:

    note  TEXT
    time  CASE  WHO  SECONDS
    auto  OP  THREADS  BYTES  CPU_SECONDS  GPU_SECONDS  DEVICE  AUTO_SECONDS
"""

from __future__ import annotations

OURS = ("kernels", "call")
# The least that our speed should be, as a multiple of the peer's.
TARGETS = {
    "CUB": 0.85,
    "a pinned copy": 0.85,
    "torch": 1.0,
    "tensordict": 10.0,
    "torch by leaf": 10.0,
}
FUSED_TARGETS = {"torch": 2.0}
# The most that auto should take, as a multiple of the faster device's time.
AUTO_TARGET = 1.2


def records(output: str, kind: str, fields: int) -> list[list[str]]:
    lines = (line.split("\t") for line in output.splitlines())
    return [line[1:] for line in lines if line[0] == kind and len(line) == fields + 1]


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |\n" for row in (header, *rows)]
    return "".join([lines[0], "|---" * len(header) + "|\n", *lines[1:]]) if rows else ""


def beside_peers(output: str) -> str:
    times: dict[str, dict[str, float]] = {}
    for case, who, seconds in records(output, "time", 3):
        times.setdefault(case, {})[who] = float(seconds)

    def ratio(case: str, peer: str) -> str:
        row = times[case]
        # CUB's time is that of its kernels too. Users wait for the whole call.
        ours = "kernels" if peer == "CUB" else "call"
        if ours not in row:
            return f"{peer} took {row[peer] * 1e3:.3f} ms"
        speed = row[peer] / row[ours]
        least = (FUSED_TARGETS if "+" in case else TARGETS).get(peer, 0)
        return f"{peer} {speed:.2f}" + (f" (misses {least})" if speed < least else "")

    rows = [
        [
            case,
            *(f"{row[who] * 1e3:.3f}" if who in row else "" for who in OURS),
            ", ".join(ratio(case, peer) for peer in row if peer not in OURS),
        ]
        for case, row in times.items()
    ]
    return table(["Case", "Kernels, ms", "Call, ms", "Our speed as a multiple of"], rows)


def auto_beside_both(output: str) -> str:
    cells: dict[tuple[str, str], dict[int, str]] = {}
    for op, threads, size, cpu, gpu, device, auto in records(output, "auto", 7):
        slowdown = float(auto) / min(float(cpu), float(gpu))
        miss = f" (misses: {slowdown:.2f} times as long)" if slowdown > AUTO_TARGET else ""
        cell = f"{float(cpu) / float(gpu):.2f}, {device}{miss}"
        cells.setdefault((op, threads), {})[int(size)] = cell
    if not cells:
        return ""
    sizes = sorted({size for row in cells.values() for size in row})
    names = [f"{size >> 20} MiB" if size >> 20 else f"{size >> 10} KiB" for size in sizes]
    rows = [[*key, *(row.get(size, "") for size in sizes)] for key, row in cells.items()]
    caption = "The GPU's speed from host memory as a multiple of the CPU's, and what `auto` chose:"
    return f"{caption}\n\n{table(['Op', 'CPU threads', *names], rows)}"


def render(output: str) -> str:
    notes = [f"{text}\n" for (text,) in records(output, "note", 1)]
    return "\n".join(filter(None, [*notes, beside_peers(output), auto_beside_both(output)]))
