"""What a model is fed: generated inputs, and the samples that users give."""
