# Made by `graphwright demo`. Change it, then: graphwright run pipeline.yaml
audit: audit

recipes:
  inference:
    rewrites:
      - freeze: {training: auto}   # finds training flags and dropout rates by what they feed
      - prune
      - freeze_variables
      - fold
      - const_import
    verify: {mode: required, reject_live_training: true}

  converter:
    rewrites:
      - cluster: {patterns: [svdf]}
      - bcq: {mode: preserve}
      - const_import
    verify: {mode: required}

repositories:
  - name: servers
    source: raw/servers
    destination: ready/servers
    recipe: inference

  - name: devices
    source: raw/devices
    destination: ready/devices
    recipe: converter
