"""From an sdist, a repository or a folder to a clean private tree."""
