"""`tfguard run`: the supervisor outside a script, and the policy inside each of its processes."""
