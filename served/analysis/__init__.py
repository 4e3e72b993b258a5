"""Derives runs, kinds, parts, cache misses and totals from the facts."""
