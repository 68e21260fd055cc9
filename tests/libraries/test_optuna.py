"""A study that is continued or shared repeats from the same storage, and still searches."""

from support import are_distinct, needs, program

STUDIES = """
    import optuna
    from optuna.samplers import RandomSampler, TPESampler
    optuna.logging.set_verbosity(optuna.logging.ERROR)

    def worker(storage, make_sampler):
        detsdk.lock(1, skip=skip)  # as a new process would
        return optuna.create_study(
            study_name="s", storage=storage, load_if_exists=True, sampler=make_sampler()
        )

    def tried(study):
        return [trial.params["x"] for trial in study.trials]

    def objective(trial):
        return trial.suggest_float("x", 0, 1)

    def continued(make_sampler):
        storage = optuna.storages.InMemoryStorage()
        for _ in range(3):
            (study := worker(storage, make_sampler)).optimize(objective, n_trials=3)
        return tried(study)

    def shared(make_sampler):
        storage = optuna.storages.InMemoryStorage()
        studies = []
        for _ in range(2):
            studies.append(worker(storage, make_sampler))
            studies[-1].optimize(objective, n_trials=1)
        for study in studies * 8:
            study.optimize(objective, n_trials=1)
        return tried(study)

    skip = sys.argv[1:]
    show(
        searches=[run(kind) for run in (continued, shared) for kind in (TPESampler, RandomSampler)],
        seeded=continued(lambda: RandomSampler(seed=3)),
    )
"""


@needs("optuna")
def test_no_parameters_are_tried_twice():
    found, replayed = program(STUDIES), program(STUDIES, 1, "optuna")
    assert found == program(STUDIES)
    assert all(map(are_distinct, found["searches"]))
    assert not any(map(are_distinct, replayed["searches"]))
    assert found["searches"][0][:3] == replayed["searches"][0][:3]  # a fresh study's
    assert found["seeded"] == replayed["seeded"]
