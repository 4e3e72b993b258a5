"""Records requests, interprets them, and holds them to the alarm's rules."""
