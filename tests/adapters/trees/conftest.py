from support.tree_fixtures import *  # noqa: F403
