"""Benchmarks. Each figure is a ratio from one run, in which the things compared take turns."""
