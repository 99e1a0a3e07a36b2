"""Many evaluations under faults, checked against the server's own record; and each limit, under a cap."""
