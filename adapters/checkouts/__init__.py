"""Private checkouts for attempts: slots, synchronization, inspection, shared files and git."""
