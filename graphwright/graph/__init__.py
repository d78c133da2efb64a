"""The graph core: nodes over a file's bytes, and the editor that journals every change."""
