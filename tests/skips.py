"""Finding the tests that no environment ran."""


def never_run(environments, absent_environments):
    """Each environment maps test ids to outcomes; each absent one is the modules it would have."""
    tests, ran = {}, set()
    for outcomes in environments:
        tests.update(outcomes)
        ran.update(test for test, outcome in outcomes.items() if outcome["ran"])

    def is_excused(outcome):
        needs = set(outcome["needs"])
        return outcome["may_skip"] or any(
            needs <= modules and bool(needs) == bool(modules) for modules in absent_environments
        )

    return sorted(test for test in tests if test not in ran and not is_excused(tests[test]))
