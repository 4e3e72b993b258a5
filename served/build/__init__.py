"""Compiling the engine, and the CUDA toolkit for it."""
