"""From what users pass, to checked blocks of numbers."""
