name: bench gate
description: Fail a job when an LLM engine has become slower, and not when the runner is merely noisy.
branding:
  icon: activity
  color: gray-dark

inputs:
  baseline:
    description: The engine to compare with, as the TARGET[,key=value]... of `bench run --arm`.
  candidate:
    description: The engine to judge, written the same way.
  args:
    description: Further arguments of `bench run`, one a line, such as a plan or `--workload=tasks`.
  gate-args:
    description: Options of the gate, one a line, such as `--tolerance=3%` or `--inconclusive=pass`.
  shard:
    description: I/N. Measure this part of the cases and judge nothing; a later job gives all parts to `runs`.
  runs:
    description: Judge these run directories, one a line, and measure nothing.
  out:
    description: The run directory to write.
    default: bench-run
  reports:
    description: The directory for the verdict's files.
    default: bench-gate
  bench:
    description: A bench binary to use. Without one the harness is built, with no built-in engine.

outputs:
  verdict:
    description: pass, regressed, invalid or inconclusive. Empty for a shard.
    value: ${{ steps.gate.outputs.verdict }}

runs:
  using: composite
  steps:
    - id: gate
      shell: bash
      # Inputs may hold a pull request's text, so they reach the script as data and never as code.
      env:
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_CANDIDATE: ${{ inputs.candidate }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_GATE_ARGS: ${{ inputs.gate-args }}
        INPUT_SHARD: ${{ inputs.shard }}
        INPUT_RUNS: ${{ inputs.runs }}
        INPUT_OUT: ${{ inputs.out }}
        INPUT_REPORTS: ${{ inputs.reports }}
        INPUT_BENCH: ${{ inputs.bench }}
      run: '"$GITHUB_ACTION_PATH/scripts/action"'
