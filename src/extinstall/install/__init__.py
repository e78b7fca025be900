"""Receipts, staging, and the transaction that changes an environment."""
