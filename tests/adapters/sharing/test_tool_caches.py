import pytest

from support.workspaces import write_files


@pytest.fixture
def project(sandboxed_project):
    sandboxed_project.write({"Cargo.toml": ""})
    sandboxed_project.commit()
    files = {".cargo/registry/cache/index/a-1.crate": "original\n", ".cargo/credentials.toml": "decoy\n"}
    write_files(sandboxed_project.home, files | {".cargo/config.toml": "settings\n"})
    return sandboxed_project


async def test_attempt_reads_user_cache_but_not_credentials(project):
    script = 'cd "$CARGO_HOME"; cat config.toml registry/cache/*/* cred* ~/.cargo/cred* || :'
    assert await project.read_output(script) == "settings\noriginal\n"


async def test_write_attempt_cache_entries_are_isolated_from_user_and_checks(project):
    before = project.read_user_files()
    edit = """set -e; echo x > a.txt; cd "$CARGO_HOME"; echo x > config.toml; cd registry/cache/index
        rm a-1.crate; echo x > a-1.crate; echo x > b-1.crate; mkdir -p "$XDG_CACHE_HOME/injected" """
    check = 'cd "$CARGO_HOME"; cat config.toml registry/cache/index/*; test ! -e "$XDG_CACHE_HOME/injected"'
    assert await project.read_output(check, edit) == "settings\noriginal\n"
    assert project.read_user_files() == before


async def test_snapshot_check_populates_only_its_repository_cache(project, tmp_path):
    before = project.read_user_files()
    await project.read_output(
        'cd "$CARGO_HOME/registry"; echo new > cache/index/b-1.crate; mkdir -p src/i/b; touch src/i/b/f'
    )
    check = 'cd "$CARGO_HOME/registry"; cat cache/index/*; ls src/i/b || :'
    assert await project.read_output(check, "echo x > a.txt") == "original\nnew\nf\n"
    assert project.read_user_files() == before
    project.git("clone", "-q", ".", tmp_path / "clone")
    project.path = tmp_path / "clone"
    assert await project.read_output(check) == "original\n"
