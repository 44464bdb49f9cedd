# sealrun run backlog.yaml -i tasks=@tasks.txt --detach
name: backlog
description: Work through many tasks under one budget, each with its own tests, approval and branch.

inputs:
  tasks: {type: array, items: {type: string}, description: one task a line}
  test: {type: string, description: the shell command that tests each, default: pytest -q}

# For all the tasks together. Cached input counts as tokens too. A call that succeeds and reports no
# usage ends a token budget; keep only `time` if the other tasks should continue then.
budget: {tokens: 100000000, time: 12h}
# A task that waits for your approval does not count toward this limit.
parallel: 3

nodes:
  # The tests on the unmodified files. If they cannot start, the run stops before any model call.
  baseline:
    baseline: true
    run: sh -c "$TEST"
    env: {TEST: "{{ inputs.test }}"}
    timeout: 20m
    retry_safe: true

  # A task that fails does not stop the others.
  tasks:
    needs: baseline
    for_each: inputs.tasks
    inputs:
      task: "{{ item }}"
      test: "{{ inputs.test }}"
      baseline: |
        {% if nodes.baseline.status == 'completed' -%}
        Before any change, the tests pass.
        {%- elif nodes.baseline.result -%}
        Before any change, the tests fail: {{ nodes.baseline.failure.message.splitlines()[0] }}
        {{ nodes.baseline.result.stdout[-4000:] }}
        {{ nodes.baseline.result.stderr[-4000:] }}
        {%- endif %}
    # A child graph inherits no keys: repeat any `setup`, `share`, `readable` or `secrets` in it.
    graph:
      name: task
      inputs:
        task: {type: string}
        test: {type: string}
        baseline: {type: string}
      nodes:
        implement:
          agent:
            engine: claude
            fallback: {engine: codex}
            tools: [read, search, edit, shell]
            prompt: |
              {{ inputs.task }}

              Make the smallest change that does this well, with tests where they fit.
              It will be checked with: {{ inputs.test }}
              Do not weaken a test to make it pass, and do not commit.

              {{ inputs.baseline }}
          access: write
          timeout: 30m
          retry: {max: 5}
          require: change.count > 0

        test:
          needs: implement
          run: sh -c "$TEST"
          env: {TEST: "{{ inputs.test }}"}
          timeout: 20m
          send_back: {to: implement, max: 3}

        # Deny with a note to send the work back once more.
        approve:
          needs: test
          approve: {question: "{{ inputs.task }}"}
          send_back: {to: implement, max: 3}

        # Your files and your current branch are not modified. The run id keeps the branch names unique.
        apply:
          needs: approve
          apply:
            branch: "sealrun/{{ inputs.task | slug(40) }}-{{ (run.id | slug(4096))[-40:] }}"
            message: "{{ inputs.task }}"
