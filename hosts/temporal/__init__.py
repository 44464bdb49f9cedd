"""Access to Temporal: connections, payload conversion, encryption and run queries."""
