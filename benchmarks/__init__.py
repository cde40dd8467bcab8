"""Benchmarks. Run one with `python -m benchmarks.NAME DATA`; docs/benchmarks.md has the method."""
