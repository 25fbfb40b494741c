"""Signed receipts for verified cards, and the audit that re-checks them."""
