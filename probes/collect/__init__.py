"""Collectors: they read a live process from outside, record what they see, and never judge."""
