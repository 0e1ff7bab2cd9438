"""Who is owed what: entries, books, held pay, rulings, payouts, statements and receipts."""
