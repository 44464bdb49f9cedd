"""Engine adapters for coding-agent CLIs: the plugin interface, the call logic and the built-in engines."""
