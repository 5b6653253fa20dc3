"""Pipelines of scikit-learn, fitted to made-up data and converted by skl2onnx as it comes."""

import numpy as np
from skl2onnx import to_onnx
from sklearn import (
    compose,
    decomposition,
    ensemble,
    impute,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
)
from sklearn.pipeline import make_pipeline


def _encoded():
    return compose.make_column_transformer(
        (preprocessing.OneHotEncoder(sparse_output=False), [0]), remainder="passthrough"
    )


# What each predicts, and its steps for a number of trees.
PIPELINES = {
    "logistic": (
        "names",
        lambda n: [preprocessing.StandardScaler(), linear_model.LogisticRegression()],
    ),
    "forest": ("classes", lambda n: [impute.SimpleImputer(), ensemble.RandomForestClassifier(n)]),
    "boosted": ("two", lambda n: [ensemble.GradientBoostingClassifier(n_estimators=n)]),
    "boosted_regressor": (
        "real",
        lambda n: [_encoded(), ensemble.GradientBoostingRegressor(n_estimators=n)],
    ),
    "svc": ("classes", lambda n: [preprocessing.MinMaxScaler(), svm.SVC(probability=True)]),
    "svr": ("real", lambda n: [preprocessing.Normalizer(), svm.SVR()]),
    "perceptron": ("names", lambda n: [neural_network.MLPClassifier(16, max_iter=50)]),
    "bayes": ("names", lambda n: [decomposition.PCA(4), naive_bayes.GaussianNB()]),
    "neighbours": (
        "classes",
        lambda n: [preprocessing.RobustScaler(), neighbors.KNeighborsClassifier()],
    ),
}


def converted(name, rows, trees):
    """The model, and samples that it was not fitted to."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows + 200, 6), "float32")
    x[:, 0] = rng.integers(0, 3, len(x))
    real = x[:, 0] + x[:, 1] * x[:, 2] + np.sin(x[:, 3])
    classes = np.digitize(real, [0, 1, 2])
    names = np.array(["ash", "elm", "fir", "oak"])[classes]
    targets = {"real": real, "classes": classes * 2 + 1, "two": classes // 2, "names": names}
    if name == "forest":
        x[rng.random(x.shape) < 0.05] = np.nan
    kind, steps = PIPELINES[name]
    pipeline = make_pipeline(*steps(trees))
    pipeline.set_params(**{k: 0 for k in pipeline.get_params() if k.endswith("random_state")})
    return to_onnx(pipeline.fit(x[:rows], targets[kind][:rows]), x[:1]), x[rows:]
