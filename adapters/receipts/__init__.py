"""Export and offline verification of receipts."""
