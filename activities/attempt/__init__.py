"""The attempt activity: runs one agent, command or function, and reports its outcome."""
