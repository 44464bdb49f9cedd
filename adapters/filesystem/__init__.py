"""File-system primitives. This package imports no other adapter."""
