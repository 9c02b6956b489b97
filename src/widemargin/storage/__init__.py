"""Files: atomic writes, compressed streams, and the model file with its migrations."""
