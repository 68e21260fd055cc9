"""The names that `subprocesses` still takes from here."""

from detsdk._system import PARENT_VARIABLE, SEEDED_VARIABLE, STARTUP_FOLDER, exported_variables

__all__ = ["PARENT_VARIABLE", "SEEDED_VARIABLE", "STARTUP_FOLDER", "exported_variables"]
