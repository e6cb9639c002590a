"""Fault injection into long runs."""
