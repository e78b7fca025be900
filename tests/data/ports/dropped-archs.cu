long ANSWER() { return 42; }  // What needs the port is in setup.py.
