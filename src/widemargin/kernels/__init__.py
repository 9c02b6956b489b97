"""Kernel functions and the Gram operator."""
