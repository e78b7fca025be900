"""The main path, from requests to verified and installed packages. Start reading at `install` in main.py."""
