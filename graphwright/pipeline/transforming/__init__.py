"""From a model's local files to its verified output's, whatever its container."""
