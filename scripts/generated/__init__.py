"""The random projects of scripts/differential."""
