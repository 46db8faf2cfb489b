# Runs the matrix on three machines, and compares each pull request with its base branch's last good results.
#
# Repository variables:
#   ORCHESTRATOR_INSTALL   what pip installs orchestrator from, such as git+URL@COMMIT
#   ORCHESTRATOR_CACHE     the shared cache, such as s3://BUCKET/PREFIX
#   AWS_REGION, and AWS_ENDPOINT_URL for an S3-compatible server
#   ORCHESTRATOR_PAGES     `true` to publish the history's page as this repository's site, which may be public
# Secrets: CACHE_WRITE_ID and CACHE_WRITE_KEY; and for pull requests CACHE_READ_ID and CACHE_READ_KEY.
# A fork's pull request gets no secret, so it needs a cache that anyone may read.
name: orchestrator

on:
  pull_request:
  push:
    branches: [main, master]

concurrency:
  group: orchestrator-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

permissions:
  contents: read

env:
  MANIFEST: manifest.yaml
  BASELINE: cache:branch/${{ github.base_ref || github.ref_name }}
  ORCHESTRATOR_INSTALL: ${{ vars.ORCHESTRATOR_INSTALL }}
  ORCHESTRATOR_CACHE: ${{ vars.ORCHESTRATOR_CACHE }}
  ORCHESTRATOR_CACHE_READ_ONLY: ${{ github.event_name == 'pull_request' }}
  AWS_REGION: ${{ vars.AWS_REGION }}
  AWS_ENDPOINT_URL: ${{ vars.AWS_ENDPOINT_URL }}

jobs:
  shard:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3]
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        run: pip install "${ORCHESTRATOR_INSTALL:?Set this repository variable.}"
      - name: Run
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
          AWS_ACCESS_KEY_ID: ${{ github.event_name == 'push' && secrets.CACHE_WRITE_ID || secrets.CACHE_READ_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ github.event_name == 'push' && secrets.CACHE_WRITE_KEY || secrets.CACHE_READ_KEY }}
        run: orchestrator matrix "$MANIFEST" --locked --shard "$SHARD" --out out/shard
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.shard }}
          # Reports, traces, programs and runners. ETRecords, .bpte files, outputs and other logs may hold samples or source.
          path: |
            out/shard/**/*.json
            out/shard/**/*.md
            out/shard/**/*.html
            out/shard/**/*.xml
            out/shard/**/*.csv
            out/shard/**/*.svg
            out/shard/**/comparison_report.txt
            out/shard/**/*.etdp
            out/shard/**/*.pte
            out/shard/**/*.ptd
            out/shard/**/build.log
            out/shard/**/runners/**/*
          retention-days: 3
          overwrite: true

  gate:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    permissions:
      pull-requests: write
    steps:
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        run: pip install "${ORCHESTRATOR_INSTALL:?Set this repository variable.}"
      - uses: actions/download-artifact@v7
        with:
          pattern: shard-*
          path: shards
      - name: Merge and gate
        if: ${{ github.event_name == 'pull_request' }}
        env:
          AWS_ACCESS_KEY_ID: ${{ secrets.CACHE_READ_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.CACHE_READ_KEY }}
        run: orchestrator merge shards --out out/merged --baseline "$BASELINE" --allow-no-baseline
      # What has been merged has been accepted.
      - name: Merge and keep as the baseline
        if: ${{ github.event_name == 'push' }}
        env:
          AWS_ACCESS_KEY_ID: ${{ secrets.CACHE_WRITE_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.CACHE_WRITE_KEY }}
        run: orchestrator merge shards --out out/merged --save-baseline "$BASELINE"
      - name: Comment
        if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository && hashFiles('out/merged/pull-request.md') != '' }}
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.html_url }}
        run: gh pr comment "$PULL_REQUEST" --body-file out/merged/pull-request.md --edit-last --create-if-none
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: results
          path: out/merged
          overwrite: true

  # The merge has added this push to the history in the cache.
  history:
    needs: gate
    if: ${{ !cancelled() && github.event_name == 'push' }}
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
      - name: Plot
        env:
          AWS_ACCESS_KEY_ID: ${{ secrets.CACHE_READ_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.CACHE_READ_KEY }}
        run: orchestrator history "$MANIFEST" --branch "$GITHUB_REF_NAME" --last 1000 --cache-read-only --out out/history
      - uses: actions/upload-artifact@v6
        with:
          name: history
          path: out/history/index.html
          overwrite: true
      - uses: actions/upload-pages-artifact@v4
        if: ${{ vars.ORCHESTRATOR_PAGES == 'true' }}
        with:
          path: out/history

  pages:
    needs: history
    if: ${{ !cancelled() && needs.history.result == 'success' && vars.ORCHESTRATOR_PAGES == 'true' }}
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v4
