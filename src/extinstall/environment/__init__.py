"""The Python environment to install into, called the target: probing it, staging wheels for it, and changing it."""
