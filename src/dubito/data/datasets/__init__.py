"""Named data sets, and where their files are found."""
