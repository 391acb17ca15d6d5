"""Times tdreduce beside its limits and its peers, on the same data."""

import argparse
import dataclasses
import json
import os
import sys
import warnings
from pathlib import Path

import cliffs
import engine_rows
import tables
import torch


def parse_arguments():
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--cliffs", action="store_true", help="sweep for cases that are slow")
    parser.add_argument("--only", default="", help="a regular expression for the names of cases")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument(
        "--no-peers", dest="peers", action="store_false", help="time only tdreduce and its limits"
    )
    parser.add_argument("--json", type=Path, help="where to write every sample")
    return parser.parse_args()


def main():
    args = parse_arguments()
    sys.stdout.reconfigure(line_buffering=True)
    warnings.simplefilter("ignore")  # The peers warn of NaN, and of a variance of one element.
    torch.set_num_threads(args.threads)
    if args.cliffs:
        record = cliffs.run(args)
    else:
        rows = list(engine_rows.run(args))
        print(tables.speed(rows), tables.memory_and_error(rows), sep="\n\n")
        record = [dataclasses.asdict(row) for row in rows]
    if args.json:
        args.json.write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main()
