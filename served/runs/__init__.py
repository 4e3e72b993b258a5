"""Which run a request is in, its kind, and where a run's time went. No I/O."""
