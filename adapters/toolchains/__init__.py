"""Support for build tools and package managers: their files, caches, test commands and error messages."""
