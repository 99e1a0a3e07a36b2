"""What decides without the service. The local checks and the sandbox share it."""
