"""From a tree and a plan to one wheel."""
