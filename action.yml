name: bench gate
description: Fail a job when an LLM engine has become slower, and not when the runner is merely noisy.
branding:
  icon: activity
  color: gray-dark

inputs:
  engine:
    description: >-
      The engine to build at `base` and at `head`, as the TARGET[,key=value]... of `bench run --arm`. {checkout} stands
      for the folder of each commit.
  build:
    description: A shell command that builds a commit, run in its checkout.
  base:
    description: >-
      The commit to compare with. By default the one that a pull request was merged into, or the one before a push. For
      a new or rewritten branch, the one at which it left the default branch.
  head:
    description: The commit to judge. For a pull request the default is its merge into the base.
    default: ${{ github.sha }}
  baseline:
    description: In place of `engine`, a ready engine to compare with, written the same way.
  candidate:
    description: In place of `engine`, a ready engine to judge.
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
    description: A bench binary to use. Without one the release's archive is downloaded, or else bench is built and cached.
  comment:
    description: Keep one comment with the verdict on the pull request. It needs `pull-requests` write permission.
    default: 'true'
  token:
    description: The token to fetch the base and to comment with. The build never gets it.
    default: ${{ github.token }}

outputs:
  verdict:
    description: pass, regressed, invalid or inconclusive. Empty for a shard.
    value: ${{ steps.gate.outputs.verdict }}

runs:
  using: composite
  steps:
    - id: release
      if: inputs.bench == ''
      shell: bash
      env:
        ACTION_REPOSITORY: ${{ github.action_repository }}
        ACTION_REF: ${{ github.action_ref }}
      run: '"$GITHUB_ACTION_PATH/scripts/action-install" download'

    - id: cache
      if: steps.release.outputs.key
      uses: actions/cache/restore@v6
      with:
        path: ${{ runner.temp }}/bench-action
        key: ${{ steps.release.outputs.key }}

    - if: steps.release.outputs.key
      shell: bash
      run: '"$GITHUB_ACTION_PATH/scripts/action-install"'

    # Saved now, before the pull request's own code has run.
    - if: steps.release.outputs.key && steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v6
      with:
        path: ${{ runner.temp }}/bench-action
        key: ${{ steps.release.outputs.key }}

    # The token is given only to this step and the last, so that it is not in the environment of a pull request's build.
    - id: commits
      if: inputs.engine != '' && inputs.runs == ''
      shell: bash
      env:
        INPUT_BASE: ${{ inputs.base }}
        INPUT_HEAD: ${{ inputs.head }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_TOKEN: ${{ inputs.token }}
        # What a forced push replaced is not what it is built on.
        BEFORE: ${{ github.event.merge_group.base_sha || (!github.event.forced && github.event.before) || '' }}
        DEFAULT_BRANCH: ${{ github.event.repository.default_branch }}
      run: |
        commits=$("$GITHUB_ACTION_PATH/scripts/action-commits")
        printf 'base=%s\nhead=%s\n' "${commits% *}" "${commits#* }" >>"$GITHUB_OUTPUT"

    - id: gate
      shell: bash
      # Inputs may hold a pull request's text, so they reach the script as data and never as code.
      env:
        INPUT_ENGINE: ${{ inputs.engine }}
        INPUT_BUILD: ${{ inputs.build }}
        INPUT_BASE: ${{ steps.commits.outputs.base }}
        INPUT_HEAD: ${{ steps.commits.outputs.head }}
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

    - if: ${{ !cancelled() && inputs.comment == 'true' && inputs.shard == '' && github.event.pull_request.number }}
      shell: bash
      env:
        INPUT_TOKEN: ${{ inputs.token }}
        INPUT_REPORTS: ${{ inputs.reports }}
        GATE_OUTCOME: ${{ steps.gate.outcome }}
        PULL_REQUEST: ${{ github.event.pull_request.number }}
      run: '"$GITHUB_ACTION_PATH/scripts/comment"'
