"""What ucr keeps on disk, and whether it may be reused or replaced."""
