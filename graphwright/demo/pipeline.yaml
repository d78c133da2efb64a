# Made by `graphwright demo`. Change it, then: graphwright run pipeline.yaml
audit: audit

recipes:
  inference:
    rewrites:
      - freeze: {training: auto}   # finds training flags and dropout rates by what they feed
      - prune
      - clean
      - freeze_variables
      - fold
      - const_import
    # tagger.pb is rejected on purpose: its dropout cannot be switched off.
    verify: {reject_live_training: true}

  fused:
    rewrites:
      - cluster: {patterns: [svdf]}   # each cell of a keyword spotter becomes one op
      - const_import
    verify: {mode: required}

  quantised:
    rewrites:
      - bcq: {mode: preserve}         # keeps binary-coded weights through a converter
      - const_import
    verify: {mode: required}

  phone:
    rewrites:
      - interface: {shapes: {pixels: [1, 12, 12, 1]}, rename: {output_0: digit}}
      - prune
      - freeze_variables
      - fold
      - compress: {weights: float16}
    export: [litert]
    verify: {budget: {accuracy_drop: 0.01}, min_accuracy: 0.85}

repositories:
  - name: servers
    source: raw/servers
    destination: ready/servers
    recipe: inference

  - name: devices
    source: raw/devices
    destination: ready/devices
    recipe: fused
    formats: [keras]
    samples: "{name}.npz"             # digits.npz has 500 labelled images
    overrides:
      - {match: "*.keras", recipe: phone}
      - {match: intent.pb, recipe: quantised}
