"""Times lakeview beside its peers, and prints a Markdown table for each group. Start it by scripts/bench.

Engines take turns, their answers must agree, and the median counts. A ratio above 1 means that lakeview is faster.
lakeview is timed as a whole process. DuckDB, ClickHouse and Polars get an explicit schema and, except in `startup`,
are timed inside a warm process. Times drift on a shared machine, so trust only the ratios within a row.
"""

import argparse
import signal
import sys
import tempfile
import textwrap
import traceback
from collections.abc import Iterable
from pathlib import Path

import core
import memory
import paths
import shapes
from harness import Bench, Group, Workload

GROUPS = (core.GROUP, shapes.GROUP, paths.GROUP, memory.GROUP)


def arguments() -> argparse.Namespace:
    listing = "\n".join(
        textwrap.fill(f"{group.name}: {', '.join(w.name for w in group.workloads)}", 100) for group in GROUPS
    )
    parser = argparse.ArgumentParser(
        prog="scripts/bench", description=__doc__, epilog=listing, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="a workload or group (default: all but `million`)")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the amount of data (default: 1)")
    parser.add_argument("--runs", type=int, default=3, help="timed runs of each engine (default: 3)")
    parser.add_argument("--data", type=Path, required=True, help="where generated data is kept (default: in the cache)")
    parser.add_argument("--lakeview", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--postgres", type=Path, required=True, help=argparse.SUPPRESS)
    args = parser.parse_intermixed_args()
    known = {group.name for group in GROUPS} | {w.name for group in GROUPS for w in group.workloads}
    if unknown := sorted(set(args.names) - known):
        parser.error(f"no workload or group is called {', '.join(unknown)}; there are\n{listing}")
    if args.scale <= 0 or args.runs < 1:
        parser.error("--scale and --runs must be above 0")
    return args


def chosen(group: Group, names: list[str]) -> list[Workload]:
    whole = not names or group.name in names
    return [w for w in group.workloads if w.name in names or (whole and not w.only_when_named)]


def print_row(cells: Iterable[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def report(workload: Workload, args: argparse.Namespace) -> bool:
    """Prints the workload's row, and says whether it succeeded."""
    label = [f"`{workload.name}`", workload.description]
    try:
        with tempfile.TemporaryDirectory(prefix="lakeview-bench-") as scratch:
            bench = Bench(args.lakeview, args.postgres, args.data.resolve(), Path(scratch), args.scale, args.runs)
            print_row(label + workload.measure(bench))
    except Exception:
        traceback.print_exc()
        print_row([*label, "**failed**"])
        return False
    return True


def main() -> int:
    args = arguments()
    # Unwind as on Ctrl-C, so that servers are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    succeeded: list[bool] = []
    for group in GROUPS:
        if workloads := chosen(group, args.names):
            headings = ["Workload", "At scale 1", *group.headings]
            print(f"\n### {group.name} (scale {args.scale:g}, median of {args.runs})\n")
            print_row(headings)
            print_row("---" for _ in headings)
            succeeded += [report(workload, args) for workload in workloads]
    return 0 if all(succeeded) else 1


if __name__ == "__main__":
    sys.exit(main())
