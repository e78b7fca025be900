"""Facts about the target, its torch, the toolkits and the machine. Nothing here chooses."""
