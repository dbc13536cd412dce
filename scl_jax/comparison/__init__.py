"""`compare`: tables of answers, a language model's replies, and paired tests."""
