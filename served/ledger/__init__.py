"""The SQLite ledger: hash-chained facts, the text of requests, and the tables derived from them."""
