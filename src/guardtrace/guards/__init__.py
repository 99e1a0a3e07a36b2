"""Guards, their actions, and the one runner of them."""
