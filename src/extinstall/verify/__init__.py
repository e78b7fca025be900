"""Prove that compiled modules are there, load and compute the right answer. Start at `verify` in checks.py.

The checks are files.py, symbols.py, device_code.py, imports.py and run.py. spec.py, discover.py and environment.py
choose what to verify, and inventory.py lists its native files. load.py and forkserver.py run the target's Python.
unresolved.py and dynamic_loader.py work out what a file lacks without loading it; driver.py excuses a missing driver.
"""
