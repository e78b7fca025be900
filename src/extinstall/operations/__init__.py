"""Each command from start to end, without its arguments or its output: what the CLI and the API call."""
