"""The decorator for a whole graph: the steps that it adds, and how it holds a run's output back."""
