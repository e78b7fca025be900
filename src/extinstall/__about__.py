"""The version. It has a module of its own, so that any layer can import it without the API."""

__version__ = "0.1.0"
