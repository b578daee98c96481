name: wheelbisect
description: Find the release that made a GPU job slow, and write the report to the step summary.

inputs:
  command:
    description: grid or bisect.
    default: grid
  args:
    description: The axes and options. They are split into words as by a shell, and never expanded.
    required: true
  fail-on:
    description: The mildest verdict that fails the step, of inconclusive, regression and never.
    default: inconclusive
  python:
    description: The Python, 3.11 or later, that runs the tool.
    default: python3

outputs:
  verdict:
    description: regression, clean, fixed, not-fixed or inconclusive. Empty if there is no result.
    value: ${{ steps.run.outputs.verdict }}
  pins:
    description: The pins, as a JSON list.
    value: ${{ steps.run.outputs.pins }}
  markdown:
    description: The path of the report. Empty if there is no result.
    value: ${{ steps.run.outputs.markdown }}
  folder:
    description: The folder that holds report.md, result.json, result.csv, plot.png and pins.txt.
    value: ${{ steps.run.outputs.folder }}

runs:
  using: composite
  steps:
    - name: Install wheelbisect
      shell: bash
      env:
        INPUT_PYTHON: ${{ inputs.python }}
      run: |
        "$INPUT_PYTHON" -m venv "$RUNNER_TEMP/wheelbisect"
        "$RUNNER_TEMP/wheelbisect/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
    - name: Run wheelbisect
      id: run
      shell: bash
      env:
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_FAIL_ON: ${{ inputs.fail-on }}
      run: exec "$RUNNER_TEMP/wheelbisect/bin/python" "$GITHUB_ACTION_PATH/action/run.py"
