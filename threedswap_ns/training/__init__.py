"""A run's stages, and what is left to do in it."""
