"""Models that were trained elsewhere: `wrap`, and how `calibrate` gives them their doubt."""
