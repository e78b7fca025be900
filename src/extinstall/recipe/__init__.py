"""Recipes: facts about upstream packages, as data."""
