"""Every decision about a package, as a pure function of the request, its source and the facts. See `make_plan`."""
