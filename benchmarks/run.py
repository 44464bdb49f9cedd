"""Run the benchmarks: `run.py` prints the rows, and `run.py --write` also writes them to the docs."""

import argparse
import importlib
import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from rows import Row, run_and_print

SECTIONS = {
    "runs": "Runs",
    "commands": "Commands",
    "trees": "Snapshots and checkouts",
    "projects": "Checks on projects",
    "untuned": "Other inputs",
    "apply": "Apply",
    "processes": "Processes",
    "engines": "Engines",
    "graphs": "Graph files",
    "scale": "Large graphs",
    "review": "Review page",
    "cluster": "Cluster",
}
CHART_SECTIONS = ("runs", "commands", "trees")
DOCS_DIRECTORY = Path(__file__).resolve().parents[1] / "docs"
TABLE_HEADER = "| work | Sealrun | beside | it | ratio | goal | |\n|---|--:|---|--:|--:|--:|---|\n"


def measure_section(name: str) -> list[Row]:
    return run_and_print(importlib.import_module(name).measure_rows)


def write_table(name: str, rows: list[Row]) -> None:
    page = DOCS_DIRECTORY / "performance.md"
    table = TABLE_HEADER + "".join(f"| {' | '.join(row.format_cells())} |\n" for row in rows)
    section_pattern = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    page.write_text(section_pattern.sub(lambda _: table, page.read_text(), count=1))


def draw_chart(rows: list[Row]) -> None:
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sealrun", "font.size": 9})
    rows = [row for row in rows if row.baseline_label != "allowance"][::-1]
    figure = Figure(figsize=(9, 0.6 + 0.34 * len(rows)), layout="constrained")
    axes = figure.add_subplot(
        xscale="log", xlabel="Sealrun's time ÷ the other's (left of 1 is faster; | is the goal)"
    )
    y_positions = range(len(rows))
    colours = ["#2f7d4f" if row.meets_goal else "#c0392b" for row in rows]
    axes.barh(y_positions, [row.ratio - 1 for row in rows], left=1, color=colours, height=0.6)
    axes.scatter([row.goal for row in rows], y_positions, marker="|", color="black", s=160, zorder=3)
    axes.set_yticks(
        y_positions,
        [f"{row.label}\nbeside {row.baseline_label}".replace("`", "") for row in rows],
        fontsize=7,
    )
    axes.set_xticks([0.1, 0.2, 0.5, 1, 2, 5], ["0.1", "0.2", "0.5", "1", "2", "5"])
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.margins(y=0.01)
    figure.savefig(DOCS_DIRECTORY / "performance.svg", metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)}; default: all"
    )
    parser.add_argument("--write", action="store_true", help="rewrite their tables in docs/performance.md")
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed Sealrun is compiled.
    results = {}
    for name in options.sections or SECTIONS:
        print(f"\n{SECTIONS[name]}", flush=True)
        # One process for each section, so that none inherits another's memory or environment variables.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            results[name] = pool.submit(measure_section, name).result()
        if options.write:
            write_table(name, results[name])
    if options.write and results.keys() >= set(CHART_SECTIONS):
        draw_chart([row for name in CHART_SECTIONS for row in results[name]])


if __name__ == "__main__":
    main()
