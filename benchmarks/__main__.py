"""python -m benchmarks [SUITE...] [--data FOLDER]"""

import argparse
import importlib
import os
import platform
import tempfile
from pathlib import Path

from .common import Bench, print_table

SUITES = (
    "events",
    "jobs",
    "core",
    "accuracy",
    "generated",
    "forests",
    "daemon",
    "soak",
    "kafka",
    "interfaces",
    "experiment",
    "spark",
)


def main() -> None:
    parser = argparse.ArgumentParser(description="Print each figure beside its peer and target.")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    parser.add_argument("--data", type=Path, help="a folder of NAME.csv.gz streams and peers.csv")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the large row counts")
    parser.add_argument("--only", default="", help="run only the parts whose names contain this")
    arguments = parser.parse_args()
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    for name in arguments.suites or SUITES:
        for part in importlib.import_module(f"benchmarks.{name}").PARTS:
            if arguments.only in part.__name__:
                with tempfile.TemporaryDirectory() as folder:
                    print(f"\n## {name}: {part.__name__.replace('_', ' ')}\n", flush=True)
                    print_table(part(Bench(Path(folder), arguments.data, arguments.scale)))


if __name__ == "__main__":
    main()
