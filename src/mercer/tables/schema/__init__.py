"""What each column of a table holds, and how its cells become numbers."""
