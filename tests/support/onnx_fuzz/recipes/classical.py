"""The `ai.onnx.ml` domain, with the attributes that converters write together."""

import math

import numpy as np
from onnx import numpy_helper

from tests.support.onnx_fuzz.drafts import recipe

_TRANSFORMS = ("NONE", "NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO")
_TESTS = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ")


def _samples(node, edges=False):
    width = node.between(1, 4)
    node.data([node.size(), width] if node.chance(0.9) else [width], edges)
    return width


def _floats(node, name, count, low=-1.5, high=1.5):
    return node.set(name, node.uniform(low, high, count).tolist())


def _classes(node, name):
    return len(node.set(name, sorted(node.rng.sample(range(-2, 9), node.pick(2, 2, 3, 4)))))


@recipe("ai.onnx.ml.Scaler")
def scaler(node):
    count = node.pick(1, _samples(node))
    _floats(node, "offset", count)
    _floats(node, "scale", count)


@recipe("ai.onnx.ml.Normalizer")
def normalizer(node):
    _samples(node)
    node.set("norm", node.pick("MAX", "L1", "L2"))


@recipe("ai.onnx.ml.Binarizer")
def binarizer(node):
    node.data(node.shape(1))
    node.maybe("threshold", 0.5, -1.0)


@recipe("ai.onnx.ml.Imputer")
def imputer(node):
    count = node.pick(1, _samples(node, edges=True))
    if node.operands[0].value.dtype.kind == "f":
        _floats(node, "imputed_value_floats", count)
        node.set("replaced_value_float", node.pick(math.nan, 0.0, 0.5))
    else:
        node.set("imputed_value_int64s", node.between(-3, 3, count))
        node.set("replaced_value_int64", node.between(0, 1))


@recipe("ai.onnx.ml.ArrayFeatureExtractor")
def extractor(node):
    x = node.data(node.between(1, 4, node.between(1, 3)))
    node.add(node.integers(0, x.shape[-1] - 1, node.between(1, 3, node.between(0, 2))))


@recipe("ai.onnx.ml.FeatureVectorizer")
def vectorizer(node):
    rows, count = node.between(1, 3, 2)
    for _ in range(count):
        node.data([rows, *node.between(1, 3, node.between(1, 2))])
    node.set("inputdimensions", node.between(1, 4, count))


@recipe("ai.onnx.ml.ZipMap")
def zip_map(node):
    classes = _classes(node, "classlabels_int64s")
    node.data([*node.between(1, 3, node.between(0, 1)), classes])


@recipe("ai.onnx.ml.OneHotEncoder")
def one_hot_encoder(node):
    node.add(node.integers(-1, 3, node.shape(1, 2)), "data")
    node.set("cats_int64s", node.rng.sample(range(-1, 4), node.between(1, 5)))
    node.maybe("zeros", 0, 1)


@recipe("ai.onnx.ml.LabelEncoder")
def label_encoder(node):
    keys = node.rng.sample(range(-2, 4), node.between(1, 5))
    node.dtypes["T1"] = node.pick("int64", "float32")
    x = node.integers(-2, 3, node.shape(1, 2))
    if node.dtype() == "float32":
        node.set("keys_floats", [math.nan if key == 3 else float(key) for key in keys])
        x = np.where(x == 3, math.nan, x)
    else:
        node.set("keys_int64s", keys)
    node.add(x, "data")
    if node.has("values_tensor") and node.chance():
        values = node.integers(0, 9, len(keys) + 1).astype(node.pick("int64", "float32", "float64"))
        node.set("values_tensor", numpy_helper.from_array(values[1:]))
        node.set("default_tensor", numpy_helper.from_array(values[:1]))
    elif node.chance():
        _floats(node, "values_floats", len(keys))
        node.maybe("default_float", 2.5)
    else:
        node.set("values_int64s", node.between(0, 9, len(keys)))
        node.maybe("default_int64", 12)


@recipe("ai.onnx.ml.LinearRegressor ai.onnx.ml.LinearClassifier")
def linear(node):
    width = _samples(node)
    if node.has("targets"):
        rows = node.maybe("targets", 1, 2, 3)
    else:
        classes = _classes(node, "classlabels_ints")
        rows = 1 if classes == 2 and node.chance(0.3) else classes
        node.maybe("multi_class", 0, 1)
    _floats(node, "coefficients", rows * width)
    _floats(node, "intercepts", rows)
    node.maybe("post_transform", *_TRANSFORMS)


def _support_vectors(node, count, width):
    _floats(node, "support_vectors", count * width)
    kernel = node.maybe("kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID")
    node.set("kernel_params", [0.02 if kernel == "POLY" else 0.3, 0.5, node.pick(2.0, 3.0)])


@recipe("ai.onnx.ml.SVMRegressor")
def svm_regressor(node):
    width = _samples(node)
    if count := node.maybe("n_supports", 1, 2, 5):
        _support_vectors(node, count, width)
    node.attributes.setdefault("kernel_params", [0.0] * 3)
    _floats(node, "coefficients", count or width)
    _floats(node, "rho", 1)
    node.maybe("one_class", 0, 1)


@recipe("ai.onnx.ml.SVMClassifier")
def svm_classifier(node):
    width, classes = _samples(node), _classes(node, "classlabels_ints")
    node.maybe("post_transform", *_TRANSFORMS)
    if node.chance(0.1):
        node.set("kernel_params", [0.0] * 3)
        _floats(node, "coefficients", classes * width)
        _floats(node, "rho", 1)
        return
    count = sum(node.set("vectors_per_class", node.between(1, 3, classes)))
    _support_vectors(node, count, width)
    _floats(node, "coefficients", (classes - 1) * count)
    for name in ("rho", "prob_a", "prob_b")[: node.pick(1, 3)]:
        _floats(node, name, classes * (classes - 1) // 2)


def _tree(node, width, tests, least=0):
    """Each node as its test, its feature, its threshold and its children, or None for a leaf."""
    nodes = [None]
    for _ in range(node.between(least, 5)):
        leaf = node.pick(*(k for k, each in enumerate(nodes) if each is None))
        test = node.pick(*tests), node.between(0, width - 1), node.between(-3, 3) / 2
        nodes[leaf] = (*test, len(nodes), len(nodes) + 1)
        nodes += [None, None]
    return nodes


def _columns(node, prefix, names, rows):
    for name, column in zip(names.split(), zip(*rows, strict=True), strict=True):
        node.set(f"{prefix}_{name}", list(column))


@recipe("ai.onnx.ml.TreeEnsembleRegressor ai.onnx.ml.TreeEnsembleClassifier")
def named_trees(node):
    width, tests = _samples(node, edges=True), node.pick(_TESTS, [node.pick(*_TESTS)])
    if is_regressor := node.has("n_targets"):
        targets = node.set("n_targets", node.between(1, 3))
        node.maybe("aggregate_function", "SUM", "AVERAGE", "MIN", "MAX")
    else:
        targets = _classes(node, "classlabels_int64s")
    scored = 1 if not is_regressor and targets == 2 and node.chance(0.7) else targets
    is_boosted, lowest, nodes, votes = node.chance(), node.pick(0, -1), [], []
    for tree in range(scored * node.between(1, 2) if is_boosted else node.between(1, 3)):
        for k, each in enumerate(_tree(node, width, tests)):
            nodes.append((tree, k, *(each or ("LEAF", 0, 0.0, 0, 0)), node.between(0, 1)))
            own = [tree % scored] if is_boosted else range(scored)
            votes += [(tree, k, target, node.rng.uniform(lowest, 1)) for target in own if not each]
    names = "treeids nodeids modes featureids values truenodeids falsenodeids"
    _columns(node, "nodes", f"{names} missing_value_tracks_true", nodes)
    _columns(node, "target" if is_regressor else "class", "treeids nodeids ids weights", votes)
    if node.chance():
        _floats(node, "base_values", scored)
    node.maybe("post_transform", *_TRANSFORMS)


@recipe("ai.onnx.ml.TreeEnsemble")
def listed_trees(node):
    width, targets = _samples(node, edges=True), node.set("n_targets", node.between(1, 3))
    roots, branches, leaves, members = [], [], 0, []
    for _ in range(node.between(1, 4)):
        tree, places = _tree(node, width, range(7), least=1), []
        roots.append(count := len(branches))
        for each in tree:
            places.append((count, 0) if each else (leaves, 1))
            count, leaves = count + bool(each), leaves + (not each)
        for *test, true, false in filter(None, tree):
            branches.append((*test, *places[true], *places[false], node.between(0, 1)))
            if test[0] == 6:
                members += [*node.rng.sample([-1, 0, 1, 2], node.between(1, 3)), math.nan]
    names = "modes featureids splits truenodeids trueleafs falsenodeids falseleafs"
    _columns(node, "nodes", f"{names} missing_value_tracks_true", branches)
    node.set("tree_roots", roots)
    node.set("leaf_targetids", node.between(0, targets - 1, leaves))
    tensors = {"nodes_splits": node["nodes_splits"], "leaf_weights": node.uniform(-1, 1, leaves)}
    for name, values in (tensors | ({"membership_values": members} if members else {})).items():
        node.set(name, numpy_helper.from_array(np.array(values, node.dtype())))
    node.set("nodes_modes", numpy_helper.from_array(np.array(node["nodes_modes"], "uint8")))
    node.maybe("aggregate_function", 0, 1, 2, 3)
    node.maybe("post_transform", 0, 1, 2, 3)
