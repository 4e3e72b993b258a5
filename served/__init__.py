"""A daemon that hosts GGUF models for coding-agent benchmarks and audits every request."""
