"""The trellis and its levels, written by scripts/make_trellis_tables.py. Part of the stored format."""

POLYNOMIALS = (0o533, 0o212)
# By depth, from 0 to 8, for a unit Gaussian: the stretch and bend of the levels, and the squared error.
STEPS = (0.0, 0.44583, 0.35179, 0.185, 0.093952, 0.047222, 0.02313, 0.011225, 0.0058219)
BENDS = (0.0, 0.20278, 0.028265, 0.0078667, 0.0021644, 0.00057949, 0.00015376, 4.0446e-05, 1.0187e-05)
DISTORTIONS = (1.0, 0.2794, 0.07939, 0.021653, 0.0056991, 0.0014769, 0.00037948, 9.6779e-05, 2.451e-05)
