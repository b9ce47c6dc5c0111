"""scikit-learn's trees and ensembles of them."""

from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.dummy import DummyClassifier
from sklearn.tree import DecisionTreeClassifier

from stockade.core.arrays import Array
from stockade.core.errors import NotUnderstood
from stockade.models.trees.building import Tree, join_trees, just_below, single_precision_cut
from stockade.models.trees.scorer import Forest


def read_averaged(model: DecisionTreeClassifier | ensemble.RandomForestClassifier) -> Forest:
    """One tree or a random forest. The score is the second class's probability less the first's."""
    members = getattr(model, "estimators_", [model])
    trees = [_tree(member, np.diff(member.tree_.value[:, 0])[:, 0] / len(members)) for member in members]
    return join_trees(trees, 0.0, model.n_features_in_)


def read_gradient_boosting(model: ensemble.GradientBoostingClassifier) -> Forest:
    constant = isinstance(model.init_, DummyClassifier) and model.init_.strategy == "prior"
    if not constant and model.init_ != "zero":
        raise NotUnderstood("it starts from another model's scores")
    start = np.diff(np.log(model.init_.class_prior_))[0] if constant else 0.0
    trees = [_tree(member, model.learning_rate * member.tree_.value[:, 0, 0]) for member in model.estimators_[:, 0]]
    return join_trees(trees, start / 2 if model.loss == "exponential" else start, model.n_features_in_)


def read_adaboost(model: ensemble.AdaBoostClassifier) -> Forest:
    if type(model.estimator_) is not DecisionTreeClassifier:
        raise NotUnderstood("its members are not trees")
    says = 2 * model.estimator_weights_ / model.estimator_weights_.sum()
    trees = [
        _tree(member, say * (2 * member.tree_.value[:, 0].argmax(axis=1) - 1))
        for member, say in zip(model.estimators_, says, strict=False)
    ]
    return join_trees(trees, 0.0, model.n_features_in_)


def _tree(member: DecisionTreeClassifier, values: Array) -> Tree:
    stated = member.tree_
    return Tree(
        column=np.maximum(stated.feature, -1),
        threshold=single_precision_cut(stated.threshold),
        children=np.column_stack([stated.children_left, stated.children_right]),
        missing_right=stated.missing_go_to_left == 0,
        value=values,
    )


def histogram_categories(model: ensemble.HistGradientBoostingClassifier) -> dict[int, list[Any]]:
    """The values that each categorical column held in training, in the model's order."""
    if model.is_categorical_ is None:
        return {}
    try:
        known = model._preprocessor.named_transformers_["encoder"].categories_
    except (AttributeError, KeyError):
        raise NotUnderstood("its categories could not be read") from None
    if any(level is None for levels in known for level in levels.tolist()):
        raise NotUnderstood("it takes None for a category, and NaN for a blank")
    positions = np.flatnonzero(model.is_categorical_).tolist()
    return {
        position: [level for level in levels.tolist() if level == level]
        for position, levels in zip(positions, known, strict=True)
    }


def read_histogram_boosting(model: ensemble.HistGradientBoostingClassifier, categories: dict[int, Array]) -> Forest:
    """`categories` has the number that stands for each of `histogram_categories`.

    scikit-learn has no public way to read these trees. If a release moves them, the model is no longer understood.
    """
    try:
        # The model puts its categorical columns first.
        order = np.array(sorted(range(model.n_features_in_), key=lambda column: column not in categories))
        trees = [_histogram_tree(predictor, order, categories) for (predictor,) in model._predictors]
        return join_trees(trees, model._baseline_prediction.item(), model.n_features_in_)
    except (AttributeError, KeyError, ValueError) as error:
        raise NotUnderstood(f"its trees could not be read ({error})") from None


def _histogram_tree(predictor: Any, order: Array, categories: dict[int, Array]) -> Tree:
    stated = predictor.nodes
    tree = Tree(
        column=np.where(stated["is_leaf"], -1, order[stated["feature_idx"]]),
        threshold=stated["num_threshold"].copy(),
        children=np.column_stack([stated["left"], stated["right"]]).astype(np.int64),
        missing_right=stated["missing_go_to_left"] == 0,
        value=stated["value"],
    )
    for node in np.flatnonzero(stated["is_categorical"] & (tree.column >= 0)).tolist():
        levels = categories[tree.column[node]]
        bits = predictor.raw_left_cat_bitsets[stated["bitset_idx"][node]].astype("<u4").view(np.uint8)
        goes_left = np.unpackbits(bits, bitorder="little")[: len(levels)] == 1
        # A value that training did not see goes where a blank goes.
        unlike_blank = levels[goes_left == tree.missing_right[node]]
        tree.split_by_set(node, np.column_stack([just_below(unlike_blank), unlike_blank]), not tree.missing_right[node])
    return tree
