"""Each module has a `run(bench)` that yields its tables and targets."""
