"""The inference routes: who may call them, where a request goes, and how its reply comes back."""
