"""The values that the other layers pass around, and the files that hold them: recipes, receipts, config and lock."""
