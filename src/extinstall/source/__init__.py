"""Turn an sdist, a wheel, a repository or a folder into a clean private tree, and read what it holds."""
