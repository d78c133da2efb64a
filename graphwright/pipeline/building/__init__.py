"""From a model's local files to its verified output's: open, rewrite, verify, export, pack."""
