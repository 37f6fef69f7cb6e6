"""Decision trees, forests and boosting, from histograms that are summed relation by relation."""

from joinfit.engine.models.trees.models import AdaBoost, BoostedTrees, DecisionTree, RandomForest

__all__ = ["AdaBoost", "BoostedTrees", "DecisionTree", "RandomForest"]
