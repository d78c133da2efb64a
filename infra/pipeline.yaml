# The pipeline that compose.yaml serves. Upload models under s3://models/raw.
audit: s3://models/audit

recipes:
  inference:
    rewrites:
      - freeze: {training: auto}
      - const_import

repositories:
  - name: models
    source: s3://models/raw
    destination: s3://models/ready
    recipe: inference

nightly: {cron: "30 2 * * *", timezone: UTC}
uploads: {poll_seconds: 5}
