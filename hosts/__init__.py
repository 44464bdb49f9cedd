"""Entry points: the Python client, the CLI, the review page, the embedded server and the worker process."""
