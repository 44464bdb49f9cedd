# sealrun run review.yaml --json
# The exit code is 1 if a finding is severe enough, or if a reviewer could not finish.
name: review
description: A read-only panel reviews your uncommitted work, and gives one list of findings.

inputs:
  base: {type: string, description: the commit to compare the files with, default: HEAD}
  focus: {type: string, description: what to look for, default: "bugs, security holes and missing tests"}
  fail_on:
    description: the severities that fail the run
    type: array
    items: {enum: [high, medium, low]}
    default: [high]

nodes:
  # The reviewers have no shell, so they receive the diff, including new files, whether staged or not.
  diff:
    run: |
      git diff --no-ext-diff --relative --end-of-options "$BASE" -- &&
      git ls-files -z --others --exclude-standard |
      xargs -0 -r -n 1 sh -c 'git diff --no-ext-diff --no-index -- /dev/null "$1"; [ $? -le 1 ]' sh
    env: {BASE: "{{ inputs.base }}"}

  # With no diff, the panel is skipped and the run completes.
  claude: &reviewer
    needs: diff
    when: nodes.diff.result.stdout != ''
    agent: &agent
      engine: claude
      fallback: {engine: codex}
      prompt: |
        Review this diff for {{ inputs.focus }}. Read the code around it before you judge.
        Report only faults that the diff brings in and that you can show. An empty list is a good answer.
        Severity is high if it must not be merged, medium if it should be fixed, and otherwise low.

        {{ nodes.diff.result.stdout | truncate(200000, true, "\n[The diff is cut here. Read the files.]") }}
    schema:
      type: object
      properties:
        findings:
          type: array
          items:
            type: object
            properties:
              file: {type: string}
              line: {type: integer}
              severity: {type: string, enum: [high, medium, low]}
              summary: {type: string}
            required: [file, line, severity, summary]
            additionalProperties: false
      required: [findings]
      additionalProperties: false
    timeout: 15m
    retry: {max: 3}

  # For a further reviewer, copy this node and add it to the needs of `findings`.
  codex:
    <<: *reviewer
    agent:
      <<: *agent
      engine: codex
      fallback: {engine: claude}

  findings:
    needs: [claude, codex]
    value: >-
      {{ nodes.values() | map(attribute='result.findings') | sum(start=[])
         | unique | sort(attribute='file,line') }}
    require: not result | selectattr('severity', 'in', inputs.fail_on)
