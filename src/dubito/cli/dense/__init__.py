"""The commands' work on masks and on CoNLL files."""
