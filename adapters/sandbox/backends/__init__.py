"""One module for each backend. Each turns `AccessRules` into what the kernel enforces."""
