"""What served tells the outside: Prometheus metrics, notifications and systemd."""
