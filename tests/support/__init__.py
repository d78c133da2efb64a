"""What the tests share: graph builders, servers and the optional corpus of real models."""
