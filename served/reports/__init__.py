"""What the commands, the API and the pages show. Each struct here is public JSON."""
