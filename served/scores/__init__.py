"""Gives runs their scores: one at a time, or from a Harbor job or a CSV."""
