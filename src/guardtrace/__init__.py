"""guardtrace."""
