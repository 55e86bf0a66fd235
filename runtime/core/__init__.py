"""What a generated class needs to build one op. Import its names from `opsmith`."""
