"""Decision trees and their ensembles, grown from histograms over the join's normalised rows."""
