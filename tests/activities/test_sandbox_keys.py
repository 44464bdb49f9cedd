"""The graph's and the node's sandbox keys reach `setup`, the attempt, its policy and its record."""

TOKEN = "it's-a-private-token"


def test_graph_secrets_reach_setup_and_nodes_but_node_secrets_do_not_reach_setup(harness, project):
    project.write({".gitignore": "generated\n"})
    script = 'cat generated/lengths; echo "${#REGISTRY_TOKEN} ${#NODE_TOKEN} $REGISTRY_TOKEN"'
    path = project.write_graph(
        {"test": {"run": script, "secrets": ["NODE_TOKEN"]}},
        setup='mkdir generated && echo "${#REGISTRY_TOKEN} ${#NODE_TOKEN}" > generated/lengths',
        secrets=["REGISTRY_TOKEN"],
    )
    environment = {"REGISTRY_TOKEN": TOKEN, "NODE_TOKEN": "node-token"}

    report = harness.run_json("run", path, cwd=project.path, env=environment, expect=0)

    assert report["nodes"]["test"]["result"]["stdout"] == "20 0\n20 10 [redacted]\n"


def test_record_contains_rendered_command_with_secrets_redacted(harness, project):
    node = {
        "run": ["echo", "{{ inputs.text }}"],
        "env": {"TEXT": "a {{ inputs.text }}"},
        "secrets": ["TOKEN"],
    }
    path = project.write_graph({"test": node}, inputs={"text": {"type": "string"}})

    report = harness.run_json(
        "run", path, "-i", f"text={TOKEN}", cwd=project.path, env={"TOKEN": TOKEN}, expect=0
    )

    expected = "TEXT='a [redacted]' echo '[redacted]'"
    assert report["nodes"]["test"]["attempts"][0]["command"] == expected
    assert expected in harness.run_cli("status", report["run"]).stdout


async def test_rules_match_effective_readable_and_share(isolated_harness, project):
    rules = [
        {"match": {"readable": "/srv/*"}, "then": "deny", "reason": "readable"},
        {"match": {"share": ".env"}, "then": "deny", "reason": "share"},
    ]
    isolated_harness.configure(rules=rules)
    client = await isolated_harness.connect()
    nodes = {"reads": {"run": "true", "readable": "/srv/data"}, "shares": {"run": "true"}}

    report = await project.run(client, nodes, share=".env")

    messages = [node.failure.message for node in report.nodes.values()]
    assert messages == ["by policy: readable", "by policy: share"]
