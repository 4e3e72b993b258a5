"""GGUF files: their headers, hashes, vocabularies and downloads."""
