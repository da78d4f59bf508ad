"""One function for each row, or few rows, of the doctor's table."""
