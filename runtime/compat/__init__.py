"""Compares registries with each other, and models with a registry."""
