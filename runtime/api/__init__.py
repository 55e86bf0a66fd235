"""The public classes that join the layers. Import them from `opsmith`."""
