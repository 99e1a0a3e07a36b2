"""What to ask: the service's validators, and rules that run locally."""
