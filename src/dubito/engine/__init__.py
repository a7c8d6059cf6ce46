"""The one training loop, and the ways to run members: stacked, looped, or over processes."""
