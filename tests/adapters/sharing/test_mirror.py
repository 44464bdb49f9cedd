import os
import random

import pytest

from sealrun.adapters.filesystem.stat_signature import wait_for_clock_tick
from sealrun.adapters.sharing.mirror import Mirror, MirrorPolicy, MirrorState
from sealrun.adapters.sharing.relocation import Relocator
from support.cli_harness import wait_until
from support.workspaces import read_directory, run_shell, write_files

OPERATIONS = [
    "echo {n} > {p}",
    "rm -rf {p}",
    "mkdir -p {p}",
    "mv -T {p} {q}",
    "rm -rf {p}; ln -s {outside} {p}",
    "chmod +x {p}",
]


@pytest.mark.parametrize("method", ["copy", "hard_link"])
@pytest.mark.parametrize("seed", range(3))
def test_mirror_equals_source_after_random_edits_on_both_sides(tmp_path, seed, method):
    rng, state = random.Random(seed), MirrorState()
    source, destination = write_files(tmp_path / "source", {"a/b": "1"}), tmp_path / "destination"
    outside = write_files(tmp_path / "outside", {"a/a": "decoy", "b": "decoy"})
    policy = MirrorPolicy(lambda *_: method, is_destination_writable=method == "copy")

    def generate_script(directory):
        lines = []
        for _ in range(5):
            p, q = ("/".join(rng.choices("ab", k=rng.randint(1, 3))) for _ in range(2))
            operation = rng.choice(OPERATIONS).format(n=rng.randint(1, 9), p=p, q=q, outside=outside)
            is_inside = " && ".join(f'[ "$(realpath -m {each})" = "{directory}/{each}" ]' for each in (p, q))
            lines.append(f"({is_inside} && {{ {operation}; }}) || :")
        return "\n".join(lines)

    for _ in range(20):
        Mirror([bytes(source)], bytes(destination), state, policy).sync()
        wait_for_clock_tick(tmp_path)
        assert read_directory(destination) == read_directory(source)
        for directory in (source, destination) if method == "copy" else (source,):
            run_shell(directory, generate_script(directory))
    assert read_directory(outside) == {"a/a": "decoy", "b": "decoy"}


def test_mirror_prefers_first_source_and_merges_directories(tmp_path):
    first = write_files(tmp_path / "first", {"d/a": "first"})
    second = write_files(tmp_path / "second", {"d/a": "second", "d/b": "second"})
    state, destination = MirrorState(), tmp_path / "destination"

    def sync_mirror():
        Mirror([bytes(first), bytes(second)], bytes(destination), state, MirrorPolicy()).sync()
        return read_directory(destination)

    assert sync_mirror() == {"d/a": "first", "d/b": "second"}
    os.rename(first / "d/a", first / "d/b")
    assert sync_mirror() == {"d/a": "second", "d/b": "first"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("#!/app/.venv/bin/python", "#!/copy/.venv/bin/python"),
        ('cc -I/app/src "/app" file:///app', 'cc -I/copy/src "/copy" file:///copy'),
        ("DIRECTORY:PATH=/app\n", "DIRECTORY:PATH=/copy\n"),
        ("./app /application /srv/app /app.js", "./app /application /srv/app /app.js"),
        ("\0/app/binary", "\0/app/binary"),
    ],
)
def test_relocation_replaces_only_complete_paths(text, expected):
    assert Relocator([("/app", "/copy")]).relocate_text(text.encode()) == expected.encode()


def test_relocation_skips_package_data_files():
    relocator = Relocator([("/app", "/copy")])
    assert relocator.is_relocated_file(b"/app/node_modules/.bin/vitest")
    assert not relocator.is_relocated_file(b"/app/node_modules/router/routes.json")


def test_mirror_ignores_new_hard_link_but_copies_edit(tmp_path):
    source, state = write_files(tmp_path / "source", {"a": "1"}), MirrorState()

    def sync_mirror():
        return Mirror([bytes(source)], bytes(tmp_path / "destination"), state, MirrorPolicy()).sync()

    wait_until(lambda: not sync_mirror())
    os.link(source / "a", tmp_path / "link")
    assert not sync_mirror()
    write_files(tmp_path, {"link": "2"})
    assert sync_mirror() and read_directory(tmp_path / "destination") == {"a": "2"}
