"""The HTML report and its figures. It draws saved tables, and reads no record."""
