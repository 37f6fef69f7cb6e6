"""The solver on functions whose minimum is known."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

from joinfit.engine.optim.lbfgs import Preconditioner, minimise, point_at


def run(evaluate, start, solve=np.copy, max_iterations=500):
    preconditioner = Preconditioner(solve, cost=50, is_complete=False)
    objective = SimpleNamespace(evaluate=evaluate, preconditioner=lambda: preconditioner)
    return minimise(objective, point_at(objective, start), 1e-14, max_iterations, lambda: None)


def rosenbrock(weights):
    return rosen(weights), rosen_der(weights)


def test_it_follows_a_curved_valley_downhill():
    minimum = run(rosenbrock, np.array([-1.2, 1]))
    assert minimum.converged
    assert minimum.weights == pytest.approx([1, 1], abs=1e-6)
    assert (np.diff(minimum.curve) < 0).all()


def test_it_says_when_it_runs_out_of_iterations():
    minimum = run(rosenbrock, np.array([-1.2, 1]), max_iterations=3)
    assert (minimum.converged, minimum.iterations) == (False, 3)


def test_the_exact_inverse_hessian_solves_a_quadratic_in_one_step():
    curvatures = np.logspace(-4, 4, 20)

    def quadratic(weights):
        return curvatures @ (weights - 1) ** 2 / 2, curvatures * (weights - 1)

    minimum = run(quadratic, np.zeros(20), solve=lambda gradient: gradient / curvatures)
    assert minimum.iterations == 1
    assert minimum.weights == pytest.approx(1)
