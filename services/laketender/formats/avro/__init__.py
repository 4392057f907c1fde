"""Avro: schemas, and records to and from Arrow."""
