"""A run's folder, its format and its migrations."""
