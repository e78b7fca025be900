"""Plumbing that knows nothing of packages: processes, files, locks, archives, downloads and ELF files."""
