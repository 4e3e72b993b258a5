"""The config file: its keys (`schema`), and reading it with errors that name the fix (`load`)."""
