"""What all reports are drawn with: figures, tables, the frame of a page, and progress bars."""
