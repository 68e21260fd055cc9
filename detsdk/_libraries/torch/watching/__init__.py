"""Reporting what a model computes, operation by operation."""
