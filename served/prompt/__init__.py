"""Prompts as named parts, and the differences between two of them. No I/O."""
