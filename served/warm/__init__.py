"""Warm start: prefixes of prompts kept in RAM or on disk, and put back before a request that shares one."""
