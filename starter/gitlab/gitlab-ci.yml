# Runs the matrix on three machines, and compares each merge request with its target branch's last good results.
# A pipeline schedule starts the nightly job, which follows ExecuTorch's main and bisects a regression.
# The runners must be privileged, since each job starts an engine of its own.
#
# CI/CD variables:
#   ORCHESTRATOR_INSTALL   what pip installs orchestrator from, such as git+URL@COMMIT
#   ORCHESTRATOR_CACHE     the shared cache, such as s3://BUCKET/PREFIX
#   AWS_REGION, and AWS_ENDPOINT_URL for an S3-compatible server
#   CACHE_READ_ID, CACHE_READ_KEY
#   CACHE_WRITE_ID, CACHE_WRITE_KEY   protected, so that a merge request never has them
#   ORCHESTRATOR_PAGES     `true` to publish the history's page as this project's site, which may be public

.orchestrator:
  image: python:3.12-bookworm
  variables:
    MANIFEST: manifest.yaml
    # An engine's files must be on a volume.
    ORCHESTRATOR_HOME: $CI_BUILDS_DIR/orchestrator-$CI_CONCURRENT_ID
  before_script:
    - pip install "${ORCHESTRATOR_INSTALL:?Set this CI/CD variable.}"
    - |
      if [ "$CI_PIPELINE_SOURCE" = merge_request_event ]; then
        export AWS_ACCESS_KEY_ID="${CACHE_READ_ID:-}" AWS_SECRET_ACCESS_KEY="${CACHE_READ_KEY:-}" ORCHESTRATOR_CACHE_READ_ONLY=1
      else
        export AWS_ACCESS_KEY_ID="${CACHE_WRITE_ID:-}" AWS_SECRET_ACCESS_KEY="${CACHE_WRITE_KEY:-}"
      fi
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH

.orchestrator-engine:
  script:
    - apt-get update -qq && apt-get install -y -qq --no-install-recommends docker.io

orchestrator-shard:
  extends: .orchestrator
  parallel: 3
  script:
    - !reference [.orchestrator-engine, script]
    - orchestrator matrix "$MANIFEST" --locked --shard "$CI_NODE_INDEX/$CI_NODE_TOTAL" --out "out/shards/$CI_NODE_INDEX"
  # A cell that fails is reported by the gate, with all the others.
  allow_failure:
    exit_codes: [1]
  artifacts:
    when: always
    expire_in: 3 days
    # Reports, traces, programs and runners. ETRecords, .bpte files, outputs and other logs may hold samples or source.
    paths: &shareable
      - out/**/*.json
      - out/**/*.md
      - out/**/*.html
      - out/**/*.xml
      - out/**/*.csv
      - out/**/*.svg
      - out/**/comparison_report.txt
      - out/**/*.etdp
      - out/**/*.pte
      - out/**/*.ptd
      - out/**/build.log
      - out/**/runners/**/*

orchestrator-gate:
  extends: .orchestrator
  needs: [orchestrator-shard]
  script:
    - |
      if [ "$CI_PIPELINE_SOURCE" = merge_request_event ]; then
        orchestrator merge out/shards --out out/merged --baseline "cache:branch/$CI_MERGE_REQUEST_TARGET_BRANCH_NAME" --allow-no-baseline
      else  # What has been merged has been accepted.
        orchestrator merge out/shards --out out/merged --save-baseline "cache:branch/$CI_COMMIT_BRANCH"
      fi
  artifacts:
    when: always
    expose_as: ExecuTorch results
    paths: [out/merged/]
    reports:
      junit: out/merged/junit.xml

# The gate's merge has added this push to the history in the cache.
orchestrator-history:
  extends: .orchestrator
  needs:
    - job: orchestrator-gate
      artifacts: false
  rules:
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      when: always
  script:
    - orchestrator history "$MANIFEST" --branch "$CI_COMMIT_BRANCH" --last 1000 --cache-read-only --out out/history
  artifacts:
    name: history
    paths: [out/history/index.html]

pages:
  image: python:3.12-bookworm
  needs: [orchestrator-history]
  rules:
    - if: $ORCHESTRATOR_PAGES == "true" && $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    - mkdir -p public && cp out/history/index.html public/
  artifacts:
    paths: [public/index.html]

# Rebuilds what the cache holds for the manifest's own revisions, and compares.
orchestrator-verify:
  extends: .orchestrator
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - !reference [.orchestrator-engine, script]
    - orchestrator verify "$MANIFEST" --locked --cache-read-only

# To accept today's figures as the new baseline, run a pipeline by hand with ACCEPT set to true.
orchestrator-nightly:
  extends: .orchestrator
  resource_group: orchestrator-nightly
  timeout: 6h
  variables:
    BASELINE: cache:nightly
  rules:
    - if: $CI_PIPELINE_SOURCE =~ /^(schedule|web)$/ && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    - !reference [.orchestrator-engine, script]
    - |
      gate=(--baseline "$BASELINE" --allow-no-baseline)
      if [ "${ACCEPT:-}" = true ]; then gate=(); fi
      orchestrator lock "$MANIFEST" --revision main --update-revisions
      status=0
      orchestrator matrix "$MANIFEST" --revision main --locked --out out/nightly "${gate[@]}" --save-baseline "$BASELINE" || status=$?
      if [ "$status" = 1 ] && [ "${ACCEPT:-}" != true ]; then
        orchestrator bisect "$MANIFEST" --from out/nightly/results.json --baseline "$BASELINE" --out out/bisect
      fi
      exit "$status"
  artifacts:
    when: always
    paths: *shareable
    reports:
      junit: out/nightly/junit.xml
