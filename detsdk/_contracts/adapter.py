"""The old place of `BuildFacts`, which the audit imports."""

from detsdk._contracts.build import BuildFacts

__all__ = ["BuildFacts"]
