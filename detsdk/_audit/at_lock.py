"""The part of the audit that lock() runs. It does as little as it can for a healthy library."""

from __future__ import annotations

import functools

from detsdk._audit.advisory import FOLDER, Advisory
from detsdk._audit.finding import Finding
from detsdk._contracts import Library
from detsdk._libraries import by_name
from detsdk._system.toml import read_toml


def error_findings(library: Library) -> list[Finding]:
    if not library.packages or not (errors := errors_of(library)):
        return []
    from detsdk._environment import installs, versions

    def may_match(version: str | None) -> bool:
        return any(versions.is_affected(version, each.affected) is not False for each in errors)

    if not any(map(may_match, installs.versions_of(library, with_companions=True).values())):
        return []
    from detsdk._audit import conditions, config, matching
    from detsdk._environment import machine

    model, features = machine.cpu_model_and_features()
    host = conditions.Host(cpu_model=model, cpu_features=features)
    ignored = config.audit_config().ignored
    return [
        finding
        for install in installs.from_files(library, installs.HERE)
        for finding in matching.findings_for(install, errors, host)
        if finding.id not in ignored and not finding.cured_by_lock
    ]


@functools.cache
def errors_of(library: Library) -> list[Advisory]:
    paths = by_name().get(library.advisories_of, library).advisory_files()
    errors = [path for path in paths if b'severity = "error"' in path.read_bytes()]
    if errors and not errors[0].is_relative_to(FOLDER):  # a plugin's, which no test has checked
        from detsdk._audit.catalogue import read_checked

        return list(map(read_checked, errors))
    return [Advisory.of(path, read_toml(path)) for path in errors]
