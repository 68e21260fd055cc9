"""scikit-learn, with workers, verbose output, and times in every saved form."""

import logging
import pickle

import joblib
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

logging.basicConfig(level="INFO", format="%(asctime)s %(relativeCreated)d %(message)s")
x, y = load_digits(return_X_y=True)
x, y = x[:300], y[:300]
search = GridSearchCV(
    make_pipeline(StandardScaler(), RandomForestClassifier(10)),
    {"randomforestclassifier__max_depth": [2, 4]},
    cv=3,
    verbose=2,
    n_jobs=2,
).fit(x, y)
scores = cross_validate(SGDClassifier(max_iter=5), x, y)
GradientBoostingClassifier(n_estimators=3, verbose=1).fit(x, y)
boosted = HistGradientBoostingClassifier(max_iter=2, verbose=1).fit(x, y)
table = pd.DataFrame(search.cv_results_)
print(table[["mean_fit_time", "mean_test_score"]])
table.to_csv("cv.csv")
table[["mean_fit_time", "mean_test_score"]].to_parquet("cv.parquet")
logging.info("best %s", search.best_score_)
joblib.dump(search, "search.joblib", compress=3)
with open("search.pkl", "wb") as file:
    pickle.dump(search, file)
