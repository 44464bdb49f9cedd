# sealrun run upkeep.yaml -i chore="Remove unused imports" --detach
name: upkeep
description: A recurring chore that leaves a tested branch, and asks nothing when there was nothing to do.

inputs:
  chore:
    type: string
    description: what to keep in order
    default: Correct whatever the README and the docs say that the code contradicts.
  test: {type: string, description: the shell command that tests it, default: pytest -q}

budget: {time: 2h}

nodes:
  # The tests on the unmodified files. If they cannot start, the run stops before any model call.
  baseline:
    baseline: true
    run: sh -c "$TEST"
    env: {TEST: "{{ inputs.test }}"}
    timeout: 20m
    retry_safe: true

  chore:
    needs: baseline
    agent:
      engine: claude
      fallback: {engine: codex}
      tools: [read, search, edit, shell]
      prompt: |
        {{ inputs.chore }}

        This chore recurs. If there is nothing to do, change nothing and say so.
        Keep the change small enough to review in a few minutes, and do not commit.

        It will be checked with: {{ inputs.test }}
        {% if nodes.baseline.status == 'completed' -%}
        Before any change, the tests pass.
        {%- elif nodes.baseline.result -%}
        Before any change, the tests fail: {{ nodes.baseline.failure.message.splitlines()[0] }}
        {{ nodes.baseline.result.stdout[-4000:] }}
        {{ nodes.baseline.result.stderr[-4000:] }}
        {%- endif %}
    access: write
    max_files: 50
    timeout: 30m
    retry: {max: 5}

  # With no change, this node is skipped, and with it the rest.
  test:
    needs: chore
    when: change.count > 0
    run: sh -c "$TEST"
    env: {TEST: "{{ inputs.test }}"}
    timeout: 20m
    send_back: {to: chore, max: 2}

  # An undecided approval times out, so that open runs do not accumulate.
  approve:
    needs: test
    approve: {question: "{{ inputs.chore }}", expires: 7d}
    send_back: {to: chore, max: 2}

  apply:
    needs: approve
    apply:
      branch: "sealrun/upkeep-{{ (run.id | slug(4096))[-40:] }}"
      message: "{{ inputs.chore }}"
