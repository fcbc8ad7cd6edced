"""From files of data to frames and sparse rows."""
