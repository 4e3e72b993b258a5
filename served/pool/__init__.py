"""Which model is loaded, and who gets a slot."""
