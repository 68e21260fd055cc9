"""Comparing two receipts: where the runs part, by how much, and why."""
