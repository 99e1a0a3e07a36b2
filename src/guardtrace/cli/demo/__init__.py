"""`guardtrace demo`: a guarded agent against a local sandbox, and what on-call would see."""
