"""How the review page renders runs and changes."""

import html
import itertools
import json
import random
import re

from sealrun.contracts.report import NodeReport
from sealrun.hosts.review.graph_layout import HEIGHT, WIDTH, compute_layouts
from sealrun.hosts.review.highlighting import find_changed_words, render_line, tokenize_lines
from support.browser import extract_text
from support.cli_harness import wait_until
from support.projects import decide_and_wait

MARKUP = "<img src=x onerror=alert(1)>"


def parse_diff_lines(fragment):
    cells = re.findall(r'<td class="code (\w+)" data-side="(\w+)" data-line="(\d+)">(.*?)</td>', fragment)
    return [(kind, side, int(n), html.unescape(re.sub("<[^>]*>", "", text))) for kind, side, n, text in cells]


def fetch_file_html(review_server, report, index=0, **options):
    return review_server.get(
        "review/file", run=report.run, digest=report.waiting[0].digest, index=index, **options
    ).text


async def test_names_contents_and_model_output_are_escaped(review_server, client, project):
    text = f'{MARKUP}"\u202e{{{{ 7 * 7 }}}}'
    edit = project.build_agent(
        "markup", {"write": {f"{text}.html": f"{text}\n"}, "text": text}, access="write"
    )
    nodes = project.build_apply_nodes(edit=edit, approve={"question": "{{ nodes.edit.result }}"})
    report = await project.run(client, nodes, name=MARKUP)
    wait_until(lambda: report.run in review_server.get("inbox").text)

    pages = [
        review_server.get("inbox"),
        review_server.get("runs", q=MARKUP),
        review_server.get("run", run=report.run),
    ]
    for page in [
        *(reply.text for reply in pages),
        review_server.get_review_html(report),
        fetch_file_html(review_server, report),
    ]:
        assert "<img" not in page and "\u202e" not in page and "&lt;" in page
    assert parse_diff_lines(fetch_file_html(review_server, report)) == [
        ("added", "new", 1, text.replace("\u202e", "\\u202e"))
    ]


async def test_diff_pages_reconstruct_both_files_in_each_layout(review_server, client, project):
    rng = random.Random(1)
    old = [f"value_{n} = '{rng.random()}' < {n}" for n in range(1500)]
    new = [
        line
        for old_line in old
        for line in rng.choices([[old_line], [], ["x", old_line + "1"]], [40, 1, 1])[0]
    ]
    project.write({"a.py": "\n".join(old) + "\n"})
    report = await project.run(client, project.build_apply_nodes({"a.py": "\n".join(new) + "\n"}))

    def fetch_all_pages(**view):
        pages = [fetch_file_html(review_server, report, **view)]
        while next_page := re.search(r'data-rest="(\d+)"', pages[-1]):
            pages.append(fetch_file_html(review_server, report, start=next_page[1], **view))
        return "".join(pages)

    split = parse_diff_lines(fetch_all_pages(layout="split", expanded=True))
    assert [(n, text) for _, side, n, text in split if side == "old"] == list(enumerate(old, 1))
    assert [(n, text) for _, side, n, text in split if side == "new"] == list(enumerate(new, 1))
    unified = fetch_all_pages()
    changed_lines = {line for line in split if line[0] != "context"}
    assert {line for line in parse_diff_lines(unified) if line[0] != "context"} == changed_lines
    folded = sum(map(int, re.findall(r"(\d+) unchanged line", unified)))
    assert folded + sum(line[1] == "new" for line in parse_diff_lines(unified)) == len(new)


async def test_hunk_inside_string_is_highlighted_as_string(review_server, client, project):
    before = '"""\n' + "words\n" * 10 + '"""\n'
    project.write({"a.py": before})
    report = await project.run(
        client, project.build_apply_nodes({"a.py": before.replace('words\n"""', 'import os\n"""\nimport re')})
    )

    assert '<span class="s">import os</span>' in fetch_file_html(review_server, report)
    assert '<span class="k">import</span> re' in fetch_file_html(review_server, report)


async def test_diff_describes_modes_links_and_images(review_server, client, project):
    script = r"chmod +x a.txt; rm b.txt; printf '\0\0\0' > c.png; ln -s a.txt d.png; printf x > e"
    report = await project.run(client, project.build_apply_nodes(edit={"run": script, "access": "write"}))
    mode, deleted, image, link, no_newline = (
        fetch_file_html(review_server, report, index) for index in range(5)
    )

    assert "becomes executable" in mode and parse_diff_lines(deleted) == [("removed", "old", 1, "two")]
    assert 'src="data:image/png;base64,AAAA"' in image and "binary" in image
    assert "symbolic link" in link and "<img" not in link and "No newline" in no_newline


async def test_run_page_displays_fallback_unknown_usage_and_failure(review_server, client, project):
    second = project.build_lane("second", {"text": "Fine.", "usage": False}, engine="codex")
    nodes = {"ask": project.build_agent("first", {"fail": "AUTH"}, fallback=second)}
    report = await project.run(client, {**nodes, "check": {"needs": ["ask"], "run": "exit 3"}})
    page = extract_text(review_server.get("run", run=report.run).text)

    expected_calls = (
        "First claude first claude unknown unknown AUTH Fallback codex second codex scripted unknown"
    )
    assert expected_calls in page
    assert "code 3" in page and f"sealrun retry {report.run}" in page
    assert "Fallback" not in review_server.get("run", run=report.run, node="check").text
    assert wait_until(lambda: report.run in review_server.get("runs", q=report.run[-6:].upper()).text)


async def test_long_log_is_read_from_tail_in_chunks(review_server, client, project):
    script = r"seq 100000; printf '\033[31mred\033[0m \033]0;t\007 é\r\n'"
    report = await project.run(client, {"print": {"run": script}})
    query = {"run": report.run, "attempt": report.nodes["print"].attempts[0].id}
    chunk = review_server.get("log", **query).json()

    assert "bytes left out" in chunk["text"] and chunk["text"].endswith("100000\nred \\x1b]0;t\\x07 é\n")
    assert review_server.get("log", **query, offset=chunk["offset"]).json() == {**chunk, "text": ""}


async def test_change_without_approval_is_read_only(review_server, client, project):
    report = await project.run(client, {"edit": project.build_writer("edit", {"a.txt": "new\n"})})
    page = review_server.get("review", run=report.run).text

    assert [line[3] for line in parse_diff_lines(page)] == ["one", "new"] and "data-choice" not in page
    file_tree = review_server.get("review/tree", run=report.run, tree=report.tree.id).json()
    assert file_tree == [["a.txt", "edited"]]


def test_slow_lexer_times_out():
    lines = ["int a;", *["/* x"] * 200_000]
    token_lines = tokenize_lines("a.java", lines, len(lines))

    assert 0 < len(token_lines) < len(lines) and ("k", "int") in token_lines[0]


def test_highlighting_preserves_text():
    removed, added = find_changed_words("if a < limit: stop()", "if a <= limit: stop()")

    assert (removed, added) == ([(6, 6)], [(6, 7)])
    assert render_line("a <= b", [("k", "other text")], [(3, 4)]) == 'a &lt;<span class=" w">=</span> b'


def test_layout_orders_nodes_by_needs_without_overlap():
    rng = random.Random(2)
    for size in range(1, 25):
        needs = {f"n{i}": [f"n{j}" for j in range(i) if rng.random() < 0.15] for i in range(size)}
        nodes = {
            name: NodeReport(kind="run", status="pending", needs=dependencies)
            for name, dependencies in needs.items()
        }
        for axis, layout in enumerate(compute_layouts(nodes)):
            boxes = layout.boxes
            assert all(boxes[need][axis] < boxes[name][axis] for name in needs for need in needs[name])
            assert all(
                0 <= x <= layout.width - WIDTH and 0 <= y <= layout.height - HEIGHT for x, y in boxes.values()
            )
            for (x, y), (u, v) in itertools.combinations(boxes.values(), 2):
                assert abs(x - u) >= WIDTH or abs(y - v) >= HEIGHT
            assert sum(ends_at_node for _, ends_at_node in layout.edges) == sum(map(len, needs.values()))


def test_loop_connects_endpoints_without_crossing_nodes():
    rng = random.Random(3)
    for size in range(1, 25):
        needs = {f"n{i}": [f"n{j}" for j in range(i) if rng.random() < 0.15] for i in range(size)}
        targets = {
            name: rng.choice([name, *dependencies])
            for name, dependencies in needs.items()
            if rng.random() < 0.5
        }
        nodes = {
            name: NodeReport(
                kind="run", status="pending", needs=dependencies, sends_back_to=targets.get(name)
            )
            for name, dependencies in needs.items()
        }
        for layout in compute_layouts(nodes):
            assert layout.loops.keys() == targets.keys()
            for name, corners in layout.loops.items():
                assert all(0 <= x < layout.width and 0 <= y < layout.height for x, y in corners)
                assert find_intersected_boxes(layout, corners[0], corners[0], tolerance=2) == [targets[name]]
                assert find_intersected_boxes(layout, corners[-1], corners[-1], tolerance=2) == [name]
                assert not any(find_intersected_boxes(layout, *line) for line in itertools.pairwise(corners))


def find_intersected_boxes(layout, start, end, tolerance=0):
    (left, right), (top, bottom) = map(sorted, zip(start, end, strict=True))
    return [
        name
        for name, (x, y) in layout.boxes.items()
        if left - tolerance < x + WIDTH
        and right + tolerance > x
        and top - tolerance < y + HEIGHT
        and bottom + tolerance > y
    ]


async def test_later_round_displays_loop_and_feedback(review_server, client, project, send_back_graph):
    send_back_graph["test"]["send_back"] = None
    first = await project.run(client, send_back_graph)
    second = await decide_and_wait(client, first, "deny", actor="ada", note=f"Use {MARKUP}")
    note_html, run_page = f"Use {html.escape(MARKUP)}", review_server.get("run", run=first.run).text
    first_text, second_text = (extract_text(review_server.get_review_html(r)) for r in (first, second))

    assert f"Earlier rounds Denied by ada {note_html}" in second_text
    assert f"The decision on it Denied by ada {note_html}" in first_text
    loop_labels = set(re.findall(r"\w+ can send the work back to \w+", run_page))
    assert loop_labels == {"ok can send the work back to edit"}
    run_text = extract_text(run_page)
    assert run_text.index(f"ok Denied by ada · {note_html}") < run_text.index("edit round 2 claude")


async def test_agent_log_is_formatted_across_chunk_boundaries(review_server, client, project):
    event = json.dumps({"type": "text", "data": f"{MARKUP}\x07 é"}, ensure_ascii=False)
    release_file = project.outside / "go"
    wait_command = f"until [ -e {release_file} ]; do sleep 0.05; done"
    script = f"echo started; printf %s '{event[:20]}'; {wait_command}; printf '%s\\n' '{event[20:]}'"
    run = await project.start(client, {"print": project.build_agent("print", {"shell": script, "text": "."})})
    attempt = wait_until(lambda: re.search(r'data-log="(.*?)"', review_server.get("run", run=run).text))[1]
    first = wait_until(
        lambda: (chunk := review_server.get("log", run=run, attempt=attempt).json())["text"] and chunk
    )
    release_file.touch()
    await client.wait(run)
    cached_reply, uncached_reply = (
        review_server.get("log", run=run, attempt=attempt, offset=first["offset"]) for _ in range(2)
    )

    assert (first["text"], first["ended"]) == ("│ started\n", False)
    assert cached_reply.json() == uncached_reply.json()
    assert cached_reply.json()["text"] == f"  {MARKUP}\\x07 é.\n"


async def test_large_graph_is_rendered_as_tiles(review_server, client, project):
    report = await project.run(client, {f"n{index}": {"value": index} for index in range(130)})

    assert review_server.get("run", run=report.run).text.count('class="completed" title=') == 130
