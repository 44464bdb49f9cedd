"""Components of a worker process: task queues, startup checks, health, metrics and tracing."""
