"""The result row that every benchmark yields: Sealrun's value and a baseline measured in the same run."""

import re
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Row:
    """The goal is met if `value / baseline_value <= goal`. `baseline_value` may be a fixed allowance."""

    label: str
    value: float
    baseline_label: str
    baseline_value: float
    goal: float
    unit: str = "ms"
    floor: float | None = None
    """A lower bound for `value`: the measured cost of the part that Sealrun cannot avoid."""

    @property
    def ratio(self) -> float:
        return self.value / self.baseline_value

    @property
    def meets_goal(self) -> bool:
        return self.ratio <= self.goal

    def format_cells(self) -> list[str]:
        value, baseline_value = (
            f"{n:,.{2 if abs(n) < 10 else 0}f} {self.unit}" for n in (self.value, self.baseline_value)
        )
        floor = f"; floor {self.floor / self.baseline_value:.2f}" if self.floor else ""
        status = "met" if self.meets_goal else f"**missed**{floor}"
        ratio, goal = f"{self.ratio:.2f}", f"≤ {self.goal:g}"
        return [self.label, value, self.baseline_label, baseline_value, ratio, goal, status]


def measure_best(repetitions: int, action: Callable[[], object]) -> float:
    """Return the shortest duration of `repetitions` calls of `action`, in milliseconds."""
    durations = []
    for _ in range(repetitions):
        start = time.perf_counter()
        action()
        durations.append(time.perf_counter() - start)
    return min(durations) * 1000


def read_peak_memory_kib(pid: int) -> int:
    """Return VmHWM of the process `pid`. On Linux, `ru_maxrss` would start from the parent's value."""
    [peak_kib] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(peak_kib)


def run_and_print(measure_rows: Callable[[Path], Iterator[Row]]) -> list[Row]:
    rows = []
    with tempfile.TemporaryDirectory(prefix="sealrun-bench-") as work_directory:
        for row in measure_rows(Path(work_directory).resolve()):
            print(" | ".join(row.format_cells()), flush=True)
            rows.append(row)
    return rows
