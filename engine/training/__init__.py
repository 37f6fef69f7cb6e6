"""What training does for every table model, whichever estimator it fits."""
