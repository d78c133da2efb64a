from graphwright.rewrites.cluster.svdf import *  # noqa: F403
