"""Times tdreduce beside its limits and its peers, on the same data."""

import argparse
import dataclasses
import json
import os
import re
import sys
import textwrap
import warnings
from importlib.metadata import version
from pathlib import Path

import cliffs
import crowds
import docs
import local_rows
import route_rows
import tables
import torch
import wire_rows


def parse_arguments():
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--cliffs", action="store_true", help="sweep for cases that are slow")
    mode.add_argument("--crowds", action="store_true", help="time small calls on a crowded server")
    parser.add_argument("--only", default="", help="a regular expression for the names of cases")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument(
        "--no-peers", dest="peers", action="store_false", help="time only tdreduce and its limits"
    )
    parser.add_argument("--json", type=Path, help="for every sample; default: build/bench.json")
    parser.add_argument(
        "--write-docs", action="store_true", help="rewrite docs/performance.md and its chart"
    )
    args = parser.parse_args()
    if min(args.rounds, args.threads) < 1:
        parser.error("--rounds and --threads must be 1 or more")
    if args.write_docs and (args.only or not args.peers):
        parser.error("--write-docs needs a whole run, without --only or --no-peers")
    if args.cliffs and not args.peers:
        parser.error("--cliffs compares with the peers, so it cannot take --no-peers")
    try:
        re.compile(args.only)
    except re.error as error:
        parser.error(f"--only is not a regular expression: {error}")
    return args


def describe_processor():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else os.uname().machine}"


def describe_run(args):
    versions = ", ".join(
        f"{n} {version(n)}" for n in ("jax", "torch", "tensordict", "numpy", "grpcio")
    )
    return f"{describe_processor()}; {args.threads} threads; {args.rounds} rounds; {versions}."


def run_rows(args):
    """Returns the record for JSON, and the tables by their names in the docs."""
    record, blocks, every_row = {}, {}, []
    for part, module in (("local", local_rows), ("routes", route_rows), ("wire", wire_rows)):
        rows = []
        for row in module.run(args):
            print(f"{1e3 * row.median('ours'):8.2f} ms  {row.name}", file=sys.stderr)
            rows.append(row)
        if rows:
            record[part] = [{**dataclasses.asdict(row), "met": row.met()} for row in rows]
            blocks[part] = tables.speed(rows)
            print(blocks[part], end="\n\n")
        every_row += rows
    if not every_row:
        sys.exit(f"no case matches {args.only!r}")
    verdicts = [row.met() for row in every_row if row.met() is not None]
    print(f"{sum(verdicts)} of {len(verdicts)} targets are met.")
    if args.write_docs:
        docs.draw_chart(every_row, describe_processor())
    return record, {"machine": textwrap.fill(describe_run(args), 100), **blocks}


def main():
    args = parse_arguments()
    sys.stdout.reconfigure(line_buffering=True)
    warnings.simplefilter("ignore")  # The peers warn of NaN, and of a variance of one element.
    torch.set_num_threads(args.threads)
    print(describe_run(args), end="\n\n")
    run = cliffs.run if args.cliffs else crowds.run if args.crowds else run_rows
    record, blocks = run(args)
    record = {"machine": describe_run(args), **record}
    (args.json or args.build / "bench.json").write_text(json.dumps(record, indent=1) + "\n")
    if args.write_docs:
        docs.replace(blocks)


if __name__ == "__main__":
    main()
