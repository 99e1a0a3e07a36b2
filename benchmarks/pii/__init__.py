"""Local PII beside Presidio's pattern recognizers, on generated text."""
