"""The sealrun command."""
