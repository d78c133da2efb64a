"""Makes values for a graph to be fed."""
