"""Tables: whatever has the Arrow C stream interface, and Parquet and CSV files."""
