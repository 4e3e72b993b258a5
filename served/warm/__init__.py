"""Warm start: prefixes of prompts kept on disk, and put back before a request that shares one."""
