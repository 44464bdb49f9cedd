"""Models and pure rules. Imports no other Sealrun package."""
