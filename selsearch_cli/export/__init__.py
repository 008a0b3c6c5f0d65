"""Proposals in the formats that training frameworks load."""
