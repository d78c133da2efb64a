# yaml-language-server: $schema=../recipe.schema.json
# One self-contained GraphDef from any container. A model with no signature also needs `outputs`.

rewrites:
  - freeze: {training: auto}
  - prune
  - freeze_variables
  - fold
format: graphdef
verify:
  mode: required
  reject_live_training: true
