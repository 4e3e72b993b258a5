"""The alarm's rules, and the words in which they explain themselves. No I/O."""
