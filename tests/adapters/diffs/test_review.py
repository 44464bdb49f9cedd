import pytest

from sealrun.adapters.diffs.review import review_file
from sealrun.contracts.digests import digest_bytes
from sealrun.contracts.display import escape_unprintable
from support.apply_harness import ApplyHarness, make_symlink_entry

LINE_PREFIXES = {"context": " ", "added": "+", "removed": "-"}


@pytest.fixture
def review(tmp_path):
    def review(before, after, path="f"):
        harness = ApplyHarness(tmp_path, {path: before} if before is not None else {})
        return review_file(harness.store, *harness.build_changes({path: after}))

    return review


def format_lines(file_review):
    return [LINE_PREFIXES[line.kind] + line.text for hunk in file_review.hunks for line in hunk.lines]


def test_edit_has_line_numbers_and_context(review):
    old = b"".join(b"%d\n" % n for n in range(1, 21))
    file_review = review(old, old.replace(b"\n5\n", b"\nfive\nV\n").replace(b"20\n", b""))
    assert (file_review.kind, file_review.content, file_review.notes) == ("edited", "text", ())
    assert (file_review.added, file_review.removed) == (2, 2)
    assert [hunk.header for hunk in file_review.hunks] == ["@@ -2,7 +2,8 @@", "@@ -17,4 +18,3 @@"]
    assert [line[:4] for line in file_review.hunks[0].lines[3:7]] == [
        ("removed", 5, None, "5"),
        ("added", None, 5, "five"),
        ("added", None, 6, "V"),
        ("context", 6, 7, "6"),
    ]


@pytest.mark.parametrize(
    ("before", "after", "kind", "note", "expected"),
    [
        (b"a\n", b"a\r\n", "edited", "line ends: LF becomes CRLF", ["-a", "+a\\r"]),
        (b"a\r\nb\n", b"a\nb\r\n", "edited", "only line ends change", ["-a\\r", "-b", "+a", "+b\\r"]),
        (b"a\r\n", b"b\r\n", "edited", "line ends: CRLF", ["-a", "+b"]),
        (b"caf\xe9\n", b"caf\xe8\n", "edited", "encoding: not UTF-8", ["-caf\\xe9", "+caf\\xe8"]),
        (b"a\n", b"\xef\xbb\xbfa\n", "edited", "byte-order mark", ["-a", "+\\ufeffa"]),
        ("a\n".encode("utf-16"), "b\n".encode("utf-16"), "edited", "encoding: UTF-16", ["-a", "+b"]),
        (b"a\n", "a\n".encode("utf-16"), "edited", "UTF-8 becomes UTF-16", []),
        (b"a", (b"a", 0o755), "mode", "becomes executable file with mode 755", []),
        ((b"a", 0o600), b"a", "mode", "mode 600 becomes file with mode 644", []),
        (b"a", make_symlink_entry(b"a"), "edited", "becomes symbolic link", ["-a", "+a"]),
        (None, make_symlink_entry(b"/etc/passwd"), "created", "symbolic link", ["+/etc/passwd"]),
        (make_symlink_entry(b"a"), make_symlink_entry(b"b"), "edited", "symbolic link", ["-a", "+b"]),
        (None, b"", "created", "empty file", []),
        (b"", None, "deleted", "empty file", []),
        (None, b"\0\1\2", "created", f"binary, not shown (3 bytes, {digest_bytes(bytes([0, 1, 2]))})", []),
        (b"\0\1\2", b"text\n", "edited", "before: binary", ["+text"]),
        (None, (b"echo hello # \0\n", 0o755), "created", "executable", ["+echo hello # \\x00"]),
    ],
)
def test_review_describes_each_change_kind(review, before, after, kind, note, expected):
    file_review = review(before, after)
    assert (file_review.kind, format_lines(file_review)) == (kind, expected)
    assert any(note in actual_note for actual_note in file_review.notes)


def test_review_marks_missing_final_newline(review):
    file_review = review(b"a\n", b"a")
    assert any("line ends" in note for note in file_review.notes)
    assert [line.no_newline for line in file_review.hunks[0].lines] == [False, True]


@pytest.mark.parametrize(("unit", "repeat_count"), [(b"x", 5_000_000), (b"\n", 200_000)])
def test_review_reports_oversized_file(review, unit, repeat_count):
    file_review = review(b"small\n", unit * repeat_count)
    assert (file_review.content, file_review.hunks, file_review.after_size) == ("too large", (), repeat_count)
    assert "too large, not shown" in file_review.notes[-1]


def test_review_escapes_control_characters_in_paths_and_lines(review):
    file_review = review(None, "ok\x1b[2K\rfine \u202e\u2028\n".encode(), path="a\n\x1b[1m")
    assert file_review.path == "a\\n\\x1b[1m"
    assert format_lines(file_review) == ["+ok\\x1b[2K\\rfine \\u202e\\u2028"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("plain\té 日本 ✔\ufe0f", "plain\té 日本 ✔\ufe0f"),
        ("\x1b]0;title\x07\x7f\x9b", "\\x1b]0;title\\x07\\x7f\\u009b"),
        ("a\r\nb", "a\\r\\nb"),
        ("\u2066\u200b\u00a0\u00ad\u3164a\ufe0f", "\\u2066\\u200b\\u00a0\\u00ad\\u3164a\\ufe0f"),
        ("\U000e0041\U000e0100", "\\U000e0041\\U000e0100"),
        ("\ud800\udcff", "\\ud800\\udcff"),
    ],
)
def test_nonprintable_characters_are_escaped(text, expected):
    assert escape_unprintable(text) == escape_unprintable(expected) == expected


def test_keep_newlines_leaves_line_feeds_unescaped():
    assert escape_unprintable("a\r\nb\n", keep_newlines=True) == "a\\r\nb\n"
