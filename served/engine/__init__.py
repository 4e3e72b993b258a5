"""One llama-server: its arguments, process, log and checks."""
