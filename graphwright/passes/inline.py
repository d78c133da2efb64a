from graphwright.passes.library import *  # noqa: F403
