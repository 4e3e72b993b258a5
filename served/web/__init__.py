"""The audit over HTTP: read-only pages and the JSON API, both behind the admin token."""
