"""The workflow code of each kind of node."""
