"""The trellis and its levels, written by scripts/make_trellis_tables.py. Part of the stored format."""

POLYNOMIALS = (0o533, 0o212)
# By depth, from 0 to 8, for a unit Gaussian: the stretch and bend of the levels, and the squared error.
STEPS = (0.0, 0.5125, 0.35, 0.18667, 0.093952, 0.047222, 0.023228, 0.011324, 0.005773)
BENDS = (0.0, 0.16528, 0.028316, 0.0077778, 0.0021592, 0.00057634, 0.00015113, 4.0177e-05, 1.0244e-05)
DISTORTIONS = (1.0, 0.2795, 0.079291, 0.021613, 0.0056866, 0.0014727, 0.00037744, 9.6591e-05, 2.4565e-05)
