"""What a migration reads: files, plain collections, and the layouts in which other tools keep their records."""
