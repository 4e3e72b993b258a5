"""`served tune`: the workload, the search, and writing the result."""
