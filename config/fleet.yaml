# yaml-language-server: $schema=pipeline.schema.json
# Several repositories in S3, published every night and whenever a model is uploaded.

audit: s3://acme-ml/audit
keep: 2                                # previous outputs of each model, for `rollback`
alerts: {urls: [{env: SLACK_URL}]}     # an Apprise URL, read from the environment

recipes:
  inference: recipes/inference.yaml
  frozen: recipes/frozen.yaml
  converter: recipes/converter.yaml

repositories:
  - name: serving                      # TensorFlow Serving and Triton layouts
    source: s3://acme-ml/raw/serving
    destination: s3://acme-ml/ready/serving
    recipe: inference
    exclude: ["scratch/**"]
    overrides:                         # the first match wins
      - match: "vad/*.pb"
        freeze: {values: {scale: 1.0}}
        verify: {mode: required}

  - name: training                     # the latest checkpoint of each series, as one frozen graph
    source: s3://acme-ml/raw/training
    destination: s3://acme-ml/ready/training
    recipe: frozen
    overrides:
      - {match: "*.meta", outputs: [y]}

  - name: devices                      # graphs on their way to an on-device converter
    source: s3://acme-ml/raw/devices
    destination: s3://acme-ml/ready/devices
    recipe: converter
    include: ["*.bytes"]

nightly: {cron: "30 2 * * *", timezone: UTC}
uploads: {poll_seconds: 30}
workers: {count: 2, timeout_seconds: 600, memory_limit_mib: 8192}
