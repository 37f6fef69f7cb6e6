"""Read the second moments of a query's rows, which linear models and PCA are fitted to."""

from dataclasses import replace

from joinfit.engine.job import Job
from joinfit.engine.join.covariance import sums
from joinfit.engine.join.covariance.moments import Moments
from joinfit.engine.join.planning import FeatureChooser


def read_moments(job: Job, choose: FeatureChooser) -> Moments:
    """Return the moments of the job's query, all from one snapshot."""
    moments, plan = sums.sums(job, choose)
    return replace(moments, plan=plan)


def explain_moments(job: Job, choose: FeatureChooser) -> str:
    """Return the plan that `read_moments` would follow."""
    return sums.explain(job, choose)
