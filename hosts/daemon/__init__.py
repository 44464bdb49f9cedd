"""The background process that runs the embedded Temporal server, its worker and the codec endpoint."""
