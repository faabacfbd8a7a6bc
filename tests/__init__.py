"""A package, or it would give way to any `tests` that a library has installed."""
