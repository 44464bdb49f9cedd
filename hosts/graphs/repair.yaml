# sealrun run repair.yaml -i command="cargo test"
name: repair
description: Run a failing command, hand its output to an agent, and repeat until it passes.

inputs:
  command: {type: string, description: the shell command that fails, default: pytest -q}

nodes:
  # If the command cannot start, the run stops before any model call.
  reproduce:
    baseline: true
    run: sh -c "$COMMAND"
    env: {COMMAND: "{{ inputs.command }}"}
    timeout: 20m
    retry_safe: true

  # If the command passes already, this node is skipped, and with it the rest.
  repair:
    needs: reproduce
    when: nodes.reproduce.status == 'failed'
    agent:
      engine: claude
      fallback: {engine: codex}
      tools: [read, search, edit, shell]
      prompt: |
        Make this command pass: {{ inputs.command }}
        Find the cause and fix that. Do not weaken or skip a check, and do not commit.

        Before any change, it failed like this: {{ nodes.reproduce.failure.message }}
        {% if nodes.reproduce.result -%}
        {{ nodes.reproduce.result.stdout[-20000:] }}
        {{ nodes.reproduce.result.stderr[-20000:] }}
        {%- endif %}
    access: write
    timeout: 30m
    retry: {max: 3}

  verify:
    needs: repair
    run: sh -c "$COMMAND"
    env: {COMMAND: "{{ inputs.command }}"}
    timeout: 20m
    send_back: {to: repair, max: 5}

  # A flaky command may pass with nothing changed. Deny with a note to send the work back.
  approve:
    needs: verify
    when: change.count > 0
    approve: {question: "This makes `{{ inputs.command }}` pass."}
    send_back: {to: repair, max: 3}

  apply:
    needs: approve
    apply: {}
