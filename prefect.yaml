# The deployments of `graphwright serve`, for a Prefect work pool. See docs/operations.md.
# The pool's workers need graphwright installed, and the pipeline file at GRAPHWRIGHT_PIPELINE.
name: graphwright
pull: []

definitions:
  work_pool: &work_pool
    name: graphwright
    job_variables:
      env:
        DO_NOT_TRACK: "1"

deployments:
  - name: nightly
    description: Redoes every model that is out of date, and compacts the audit log.
    entrypoint: graphwright.flows.publish.publish_repositories
    parameters:
      path: "{{ $GRAPHWRIGHT_PIPELINE }}"
      trigger: nightly
    schedules:
      - cron: "30 2 * * *"
        timezone: UTC
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW
    work_pool: *work_pool

  # A pool has no resident watcher, so each of these runs is one poll of every repository.
  # A poll that is dropped loses nothing: the next one lists everything again.
  - name: upload
    description: Publishes the models that have been uploaded since the last run.
    entrypoint: graphwright.flows.publish.publish_repositories
    parameters:
      path: "{{ $GRAPHWRIGHT_PIPELINE }}"
      trigger: upload
    schedules:
      - interval: 300
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW
    work_pool: *work_pool
