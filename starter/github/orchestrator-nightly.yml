# Follows ExecuTorch's main. The last good results stay in the cache, and a regression from them is bisected.
# It takes the variables and secrets that orchestrator.yml lists.
name: orchestrator nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
    inputs:
      accept:
        description: Accept today's figures as the new baseline
        type: boolean
        default: false

concurrency:
  group: orchestrator-nightly

permissions:
  contents: read

env:
  MANIFEST: manifest.yaml
  BASELINE: cache:nightly
  ORCHESTRATOR_INSTALL: ${{ vars.ORCHESTRATOR_INSTALL }}
  ORCHESTRATOR_CACHE: ${{ vars.ORCHESTRATOR_CACHE }}
  AWS_REGION: ${{ vars.AWS_REGION }}
  AWS_ENDPOINT_URL: ${{ vars.AWS_ENDPOINT_URL }}

jobs:
  # Rebuilds what the cache holds for the manifest's own revisions, and compares.
  verify:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        run: pip install "${ORCHESTRATOR_INSTALL:?Set this repository variable.}"
      - name: Verify
        env:
          AWS_ACCESS_KEY_ID: ${{ secrets.CACHE_READ_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.CACHE_READ_KEY }}
        run: orchestrator verify "$MANIFEST" --locked --cache-read-only

  nightly:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        run: pip install "${ORCHESTRATOR_INSTALL:?Set this repository variable.}"
      - name: Gate, and bisect
        env:
          ACCEPT: ${{ inputs.accept }}
          AWS_ACCESS_KEY_ID: ${{ secrets.CACHE_WRITE_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.CACHE_WRITE_KEY }}
        run: |
          gate=(--baseline "$BASELINE" --allow-no-baseline)
          if [ "${ACCEPT:-}" = true ]; then gate=(); fi
          orchestrator lock "$MANIFEST" --revision main --update-revisions
          status=0
          orchestrator matrix "$MANIFEST" --revision main --locked --out out/nightly "${gate[@]}" --save-baseline "$BASELINE" || status=$?
          if [ "$status" = 1 ] && [ "${ACCEPT:-}" != true ]; then
            orchestrator bisect "$MANIFEST" --from out/nightly/results.json --baseline "$BASELINE" --out out/bisect
            cat out/bisect/bug-report.md >> "$GITHUB_STEP_SUMMARY"
          fi
          exit "$status"
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: nightly
          # Reports, traces, programs and runners. ETRecords, .bpte files, outputs and other logs may hold samples or source.
          path: |
            out/**/*.json
            out/**/*.md
            out/**/*.html
            out/**/*.xml
            out/**/*.csv
            out/**/*.svg
            out/**/comparison_report.txt
            out/**/*.etdp
            out/**/*.pte
            out/**/*.ptd
            out/**/build.log
            out/**/runners/**/*
          overwrite: true
