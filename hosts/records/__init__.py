"""Lossless merge of source records into target records, implemented as an ordinary graph."""
