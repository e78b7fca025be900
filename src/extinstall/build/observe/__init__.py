"""Observe what a build reads, so that its result is reused only while all of that stays the same."""
