"""The files that the command line reads: tables as people save them, and images."""
