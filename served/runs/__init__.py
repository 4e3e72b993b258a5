"""Which run a request is in, its kind and its reply's marks, and how the run went. No I/O."""
