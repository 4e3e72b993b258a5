"""llama-server: building it, starting it, checking it and sharing it between requests."""
