# yaml-language-server: $schema=pipeline.schema.json
# A mixed fleet, each model at its best for its device. Thirty models need no more than this.

audit: audit

recipes:
  device:
    rewrites: [{freeze: {training: auto}}, prune, freeze_variables, fold]
    verify: {budget: {accuracy_drop: 0.01}}
    export:
      - litert: {choose: smallest}     # for phones
      - onnx: {choose: fastest}        # for servers

repositories:
  - name: fleet
    source: models
    destination: ready
    formats: [keras]                   # as well as SavedModels and graphs
    samples: "{name}.npz"              # each model's own, in its folder or above
    recipe: device
    overrides:
      - match: "sensors/**"            # for microcontrollers and their NPUs
        export: [litert_micro: {io: int8}]
      - match: "embeddings/**"         # these have no labels
        verify: {budget: {cosine: 0.99}}
