"""Choosing ranks, and choosing between models."""
