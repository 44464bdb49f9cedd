"""Graph validation, and the plan that the workflow runs."""
