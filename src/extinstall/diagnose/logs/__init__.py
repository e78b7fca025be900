"""From any build log or traceback to its causes."""
