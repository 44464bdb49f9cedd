"""One-way sharing of the user's git-ignored dependencies, build output and tool caches with a checkout."""
