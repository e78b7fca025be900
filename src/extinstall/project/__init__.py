"""What a project declares in `[tool.extinstall]`, and what its `extinstall.lock` pins."""
