"""Get the wheel for a plan: from upstream, from the wheel cache, or by compiling the source."""
