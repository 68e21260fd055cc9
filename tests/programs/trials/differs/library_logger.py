"""Only Optuna's log shows the trials' values.

needs: numpy, optuna
"""

import time

import optuna

print("trials", 3)
study = optuna.create_study(
    study_name="s", sampler=optuna.samplers.RandomSampler(time.time_ns() % 2**32)
)
study.optimize(lambda trial: trial.suggest_float("x", 0, 1) ** 2, n_trials=3)
result = study.best_value
