"""Every number that changes a trained model or its notices, and is common to the model types.

A number that concerns one model type stands beside its estimator, and one that only affects speed
or memory stands beside its code.
"""

# Holding rows out.

# The share of the rows that is held out, unless `eval_fraction` is given.
EVAL_FRACTION = 0.1
# With fewer rows, a tenth would say little, so none is held out unless the user asks for it.
FEWEST_ROWS_TO_HOLD_OUT = 500

# Classes.

# Each class has a column in the SQL that scores, and PostgreSQL allows 1,664 columns.
MAX_CLASSES = 1000
# A label with fractions may have this many classes: half stars pass, and prices do not.
MOST_FRACTIONAL_CLASSES = 20

# Rows that stand for several, as those of a GROUP BY do when weighted by `count(*)`.

# The mean count from which a listed row is taken to stand for several.
REPEATING_COUNT = 1.5
# With fewer listed rows than this for each unknown, a fold of them cannot judge a model.
FEWEST_LISTED_ROWS_PER_UNKNOWN = 3

# The search for a ridge penalty. Its bounds are powers of ten.

# The penalty when the rows are too few to be cut into two folds.
UNVALIDATED_PENALTY = 1e-3
# The search starts from a penalty that weighs like ten rows, but not below this.
SMALLEST_START_POWER = -6
SMALLEST_POWER, LARGEST_POWER = -9, 3
# How far below its start the search may go: with every fold, and with one estimate of the error.
DECADES_WITH_ALL_FOLDS, DECADES_WITH_ONE_ESTIMATE = 4, 2
# A step must lower the error by this share of it.
LEAST_PENALTY_GAIN = 1e-6
# One fold of this many rows judges a penalty alone, if this many unknowns make the others costly.
AMPLE_FOLD_ROWS, MANY_UNKNOWNS = 10_000, 400

# Notices.

# A category with a level for each row is taken for an id from this many levels.
FEWEST_ID_LEVELS = 11
# Two columns are duplicates if their fingerprints agree to this relative tolerance.
DUPLICATE_TOLERANCE = 1e-9
# A score must pass its baseline by this many standard errors to count as better.
BASELINE_STANDARD_ERRORS = 2
# However few the rows are, a gain above these is not put down to chance.
LARGEST_R2_MARGIN, LARGEST_AUC_MARGIN = 0.1, 0.2
# The margin for the AUC of a graph's held-out edges.
LINK_AUC_MARGIN = 0.02
# A feature gives the label away if it explains this share of the label's variance by itself.
GIVEAWAY_SHARE = 0.98
# That is only looked into when the model's own score is at least this good...
SUSPICIOUS_SCORES = {"r2": 0.9, "roc_auc": 0.99}
# ...and there are at least this many rows, as with fewer a perfect fit is no surprise.
FEWEST_ROWS_FOR_GIVEAWAY = 50
