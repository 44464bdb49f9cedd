"""The conformance suite: runs a real CLI against a scripted model. See `__main__.py` for its usage."""
