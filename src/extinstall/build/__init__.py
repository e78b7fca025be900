"""Get the wheel of a plan: from upstream, from the cache, or by compiling it."""
