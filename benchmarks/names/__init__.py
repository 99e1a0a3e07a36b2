"""Finding names, beside Presidio and the plain transformers pipeline: `python -m benchmarks.names FOLDER`."""
