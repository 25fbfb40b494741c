"""Transactions, migrations, and SQL by noun."""
