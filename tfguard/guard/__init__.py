"""The life of a guarded process: its state, its events, its sampler, and what follows a death."""
