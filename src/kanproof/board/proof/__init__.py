"""What landing, deploys and receipts record, and the verdict drawn from it."""
