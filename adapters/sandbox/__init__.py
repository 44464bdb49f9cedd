"""What an attempt can read and write, and the backends that enforce it."""
