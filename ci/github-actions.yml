# Copy this file to .github/workflows/rankle.yml. docs/ci.md says what the runners need.
name: Rankle

on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      accept:
        description: Accept this run as the baseline, even if it has regressed
        type: boolean
        default: false

permissions:
  contents: read

# The long runs of a branch take turns, so that each starts from the history that the last one left.
concurrency:
  group: rankle-${{ github.ref }}-${{ (github.event_name == 'push' && github.sha) || 'in-turn' }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  ACCEPT: ${{ inputs.accept && '--accept' || '' }}
  # A cache cannot be changed, so each run saves a new one, and restores the latest by its prefix.
  ATTEMPT: ${{ github.run_id }}-${{ github.run_attempt }}

jobs:
  quick:
    if: github.event_name == 'pull_request' || github.event_name == 'push'
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Build
        run: |
          ci/packages install build
          make -j"$(nproc)"
      - name: Run
        run: ci/run-shard ci/quick.yaml 1/1 results
      - name: Judge
        if: ${{ !cancelled() }}
        run: ci/judge results
      - name: Write the summary
        if: ${{ !cancelled() }}
        run: head -c 1000000 results/report.md >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: report-quick
          path: |
            results
            !results/shard-*
          overwrite: true
          retention-days: 14

  full:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Build
        run: |
          ci/packages install build mpi
          make -j"$(nproc)"
      - uses: actions/cache/restore@v5
        with:
          path: history
          key: rankle-full-${{ env.ATTEMPT }}
          restore-keys: rankle-full-
      - name: Run
        timeout-minutes: 45
        run: ci/run-shard ci/full.yaml 1/1 results
      - name: Judge
        if: ${{ !cancelled() }}
        run: ci/judge ${ACCEPT:+"$ACCEPT"} results history
      - name: Write the summary
        if: ${{ !cancelled() }}
        run: head -c 1000000 results/report.md >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/cache/save@v5
        if: ${{ !cancelled() && (success() || inputs.accept) && github.ref_name == 'main' }}
        with:
          path: history
          key: rankle-full-${{ env.ATTEMPT }}
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: report-full
          path: |
            results
            !results/shard-*
          overwrite: true

  # Only those who may write to the repository can start these events, so no fork's code comes here.
  gpu-shard:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Build
        run: |
          ci/packages check build mpi
          make -j"$(nproc)"
          build/rankle doctor
      # The workspace outlives a job, and could hold another night's shard. RUNNER_TEMP starts empty.
      - name: Run
        timeout-minutes: 45
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        run: ci/run-shard ci/gpu.yaml "$SHARD" "$RUNNER_TEMP/results" --label "$GITHUB_RUN_ID"
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: gpu-shard-${{ matrix.shard }}
          path: ${{ runner.temp }}/results
          if-no-files-found: error
          overwrite: true
          retention-days: 7

  gpu:
    needs: gpu-shard
    if: ${{ !cancelled() && needs.gpu-shard.result != 'skipped' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Build
        run: |
          ci/packages install build
          make -j"$(nproc)"
      - uses: actions/cache/restore@v5
        with:
          path: history
          key: rankle-gpu-${{ env.ATTEMPT }}
          restore-keys: rankle-gpu-
      - uses: actions/download-artifact@v7
        with:
          pattern: gpu-shard-*
          merge-multiple: true
          path: results
      - name: Judge
        if: ${{ !cancelled() }}
        run: ci/judge ${ACCEPT:+"$ACCEPT"} results history
      - name: Write the summary
        if: ${{ !cancelled() }}
        run: head -c 1000000 results/report.md >>"$GITHUB_STEP_SUMMARY"
      # A shard that was run again and lost its runner leaves the artifact of its first attempt.
      - name: Require every shard's job
        if: needs.gpu-shard.result != 'success'
        run: |
          printf '\n**Red all the same: the job of a shard did not succeed.**\n' | tee -a "$GITHUB_STEP_SUMMARY"
          exit 1
      - uses: actions/cache/save@v5
        if: ${{ !cancelled() && (success() || inputs.accept) && github.ref_name == 'main' }}
        with:
          path: history
          key: rankle-gpu-${{ env.ATTEMPT }}
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: report-gpu
          path: |
            results
            !results/shard-*
          overwrite: true
