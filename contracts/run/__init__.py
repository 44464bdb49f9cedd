"""The state of a run, its activity messages, and the pure rules over them."""
