"""What each command does beyond the main path, without its arguments or its output. The CLI and the API call these."""
