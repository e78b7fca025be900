"""Prove that compiled modules are there, load and compute the right answer. Start at `verify` in checks.py.

Each check has one file, with a function that returns an `Outcome`:

1. files.py        every expected module is there, unchanged, and not hidden by another copy
2. symbols.py      each module's libraries and symbols resolve, against the torch that it was built for
3. device_code.py  each CUDA module holds code for the GPUs that it is meant for
4. imports.py      each module imports, without an error, a crash or a hang
5. run.py          the recipe's smoke tests give the right answers

To add a check, write such a file and call it from `verify`. Add its name to `CHECKS` in model.py, to ../schema.json and
to docs/verify.md.

The other files are not checks. spec.py, discover.py and environment.py choose what to verify. load.py and forkserver.py
run the processes that checks 2, 4 and 5 judge, and dynamic_loader.py finds libraries for check 2.
"""
