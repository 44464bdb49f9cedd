"""Benchmarks of template rendering, and of graph planning and loading."""

import itertools
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import yaml
from jinja2.sandbox import SandboxedEnvironment
from rows import Row, measure_best, run_and_print

from sealrun.adapters.graph_files import load_graph
from sealrun.contracts.templates.renderer import render_value

_OPERATIONS = ("+ 1", "- 1", "// 1", "or 1", "and 1", "| abs", "| int", "| round")
_TEMPLATE_COUNT = 1000

RenderCase = tuple[str, dict[str, object]]


def _generate_distinct_templates() -> Iterator[RenderCase]:
    """Yield 4,096 templates, each with a different sequence of operations and so a different shape."""
    for operations in itertools.product(_OPERATIONS, repeat=4):
        yield f"{{{{ (((nodes.a.result {') '.join(operations)} }}}}", {"nodes": {"a": {"result": 1}}}


def _generate_same_shape_templates() -> Iterator[RenderCase]:
    for n in itertools.count():
        yield f"{{{{ nodes.n{n}.result + {n} }}}}", {"nodes": {f"n{n}": {"result": n}}}


def _measure_cpu_ms(render: Callable[[str, dict[str, object]], object], cases: list[RenderCase]) -> float:
    start = time.process_time()
    for source, context in cases:
        render(source, context)
    return (time.process_time() - start) * 1000


def _measure_templates(label: str, cases: Iterator[RenderCase]) -> Row:
    """Take the best of three batches. No template is repeated, so none is in the cache by its source."""
    jinja = SandboxedEnvironment()
    sealrun_ms, jinja_ms = [], []
    for _ in range(3):
        batch = list(itertools.islice(cases, _TEMPLATE_COUNT))
        sealrun_ms.append(_measure_cpu_ms(render_value, batch))
        jinja_ms.append(
            _measure_cpu_ms(lambda source, context: jinja.from_string(source).render(context), batch)
        )
    full_label = f"Compile and render {_TEMPLATE_COUNT:,} {label}"
    return Row(full_label, min(sealrun_ms), "Jinja's own sandbox", min(jinja_ms), 0.5)


def _write_chain_graph(path: Path, length: int) -> Path:
    step = '  n{1}: {{needs: n{0}, value: "{{{{ nodes.n{0}.result + {2} }}}}"}}\n'
    steps = (step.format(n, n + 1, length) for n in range(length - 1))
    path.write_text("nodes:\n  n0: {value: 0}\n" + "".join(steps))
    return path


def measure_rows(work_directory: Path) -> Iterator[Row]:
    yield _measure_templates("templates of distinct shapes", _generate_distinct_templates())
    yield _measure_templates("templates of one shape", _generate_same_shape_templates())

    load_graph(_write_chain_graph(work_directory / "warm.yaml", 2))
    small = _write_chain_graph(work_directory / "small.yaml", 1000)
    large = _write_chain_graph(work_directory / "large.yaml", 10_000)
    small_ms = measure_best(1, lambda: load_graph(small))
    large_ms = measure_best(1, lambda: load_graph(large))
    yield Row("Load and check 10,000 nodes", large_ms, "10 × 1,000 nodes", 10 * small_ms, 1.5)
    parse_ms = measure_best(1, lambda: yaml.safe_load(large.read_bytes()))
    yield Row("Load and check 10,000 nodes", large_ms, "yaml.safe_load alone", parse_ms, 1)


if __name__ == "__main__":
    run_and_print(measure_rows)
