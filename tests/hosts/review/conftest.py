import pytest

from support.browser import ReviewServer


@pytest.fixture(scope="session")
def review_server(harness):
    with ReviewServer(harness, env={"LOGNAME": "reviewer"}) as server:
        yield server


@pytest.fixture
def send_back_graph(project):
    """A graph whose agent rewrites line 2 when the feedback has the comment 'uppercase' on that line."""
    revised_reply = {
        "if_prompt_has": "a.txt:2\n> text\nuppercase",
        "write": {"a.txt": "one\nTEXT\n"},
        "text": "Converted.",
    }
    first_reply = {"write": {"a.txt": "one\ntext\n"}, "text": "Added a line."}
    return project.build_apply_nodes(
        edit=project.build_agent("revise", revised_reply, first_reply, access="write"),
        ok={"needs": ["test"], "approve": {}, "send_back": {"to": "edit", "max": 2}},
    )
