"""Files that outlive a release: records, their container, and what keeps them readable."""
