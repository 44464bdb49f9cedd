"""I/O adapters: engines, processes, files and stores. This package does not import Temporal."""
