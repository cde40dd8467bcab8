"""The trellis and its levels, written by scripts/make_trellis_tables.py. Part of the stored format."""

POLYNOMIALS = (0o533, 0o212)
# By depth, from 0 to 8, for a unit Gaussian: the stretch and bend of the levels, and the squared error.
STEPS = (0.0, 0.475, 0.35, 0.18417, 0.093548, 0.047222, 0.02313, 0.011275, 0.0057975)
BENDS = (0.0, 0.18667, 0.028367, 0.0079111, 0.0021644, 0.00057949, 0.00015345, 4.0292e-05, 1.0225e-05)
DISTORTIONS = (1.0, 0.27941, 0.079373, 0.021648, 0.0056967, 0.0014766, 0.00037938, 9.6724e-05, 2.4503e-05)
