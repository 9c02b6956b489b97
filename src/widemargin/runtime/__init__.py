"""Compilation, threads, memory, progress and errors."""
