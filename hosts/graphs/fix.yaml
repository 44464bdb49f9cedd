# sealrun run fix.yaml -i task="Make parse() accept an empty file" -i test="npm test"
name: fix
description: Implement a task, loop until the tests pass and another vendor's model accepts it, then ask you.

inputs:
  task: {type: string, description: what to do}
  test: {type: string, description: the shell command that tests it, default: pytest -q}

nodes:
  # The tests on the unmodified files. If they cannot start, the run stops before any model call.
  baseline:
    baseline: true
    run: sh -c "$TEST"
    env: {TEST: "{{ inputs.test }}"}
    timeout: 20m
    retry_safe: true

  implement:
    needs: baseline
    agent:
      engine: claude
      fallback: {engine: codex}
      tools: [read, search, edit, shell]
      prompt: |
        {{ inputs.task }}

        Make the smallest change that does this well, with tests where they fit.
        It will be checked with: {{ inputs.test }}
        Do not weaken a test to make it pass, and do not commit.

        {% if nodes.baseline.status == 'completed' -%}
        Before any change, the tests pass.
        {%- elif nodes.baseline.result -%}
        Before any change, the tests fail: {{ nodes.baseline.failure.message.splitlines()[0] }}
        {{ nodes.baseline.result.stdout[-4000:] }}
        {{ nodes.baseline.result.stderr[-4000:] }}
        {%- endif %}
    access: write
    timeout: 30m
    retry: {max: 3}
    require: change.count > 0

  test:
    needs: implement
    run: sh -c "$TEST"
    env: {TEST: "{{ inputs.test }}"}
    timeout: 20m
    send_back: {to: implement, max: 3}

  # The reviewer has no shell, so it receives the diff, including new files, whether staged or not.
  diff:
    needs: test
    run: |
      git diff --no-ext-diff --relative "$(git rev-parse -q --verify HEAD || git hash-object -t tree /dev/null)" -- &&
      git ls-files -z --others --exclude-standard |
      xargs -0 -r -n 1 sh -c 'git diff --no-ext-diff --no-index -- /dev/null "$1"; [ $? -le 1 ]' sh

  review:
    needs: diff
    agent:
      engine: codex
      fallback: {engine: claude} # Remove this to require a second vendor.
      prompt: |
        Review a change that was made for this task. Its tests pass.

        {{ inputs.task }}

        Accept it unless it is wrong, incomplete or unsafe, or weakens a test. For each such fault, give
        the file and what to change. The diff may also hold earlier, unrelated work; ignore that.

        {{ nodes.diff.result.stdout | truncate(200000, true, "\n[The diff is cut here. Read the files.]") }}
    schema:
      type: object
      properties:
        approved: {type: boolean}
        findings: {type: array, items: {type: string}}
      required: [approved, findings]
      additionalProperties: false
    timeout: 15m
    retry: {max: 3}
    require: result.approved
    send_back: {to: implement, max: 2}

  # Deny with a note to send the work back once more.
  approve:
    needs: review
    approve: {question: "{{ inputs.task }}"}
    send_back: {to: implement, max: 3}

  apply:
    needs: approve
    apply: {}
