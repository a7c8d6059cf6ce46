"""The ideas that everything else is built from. Nothing here knows a particular method."""
