"""Decision trees and their ensembles, grown from histograms over the join's normalised rows.

`estimators` defines the four model types, and `training` fits one to some folds. It bins the
features (`binning`), arranges the bins for the kernels (`layout`), and adds trees one at a time
(`ensemble`). A class in `methods` says what each tree is fitted to, and `grower` grows it.
"""
