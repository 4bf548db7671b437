"""Where rows live: in memory, in a stream's cache, or on Dask's workers.

A source can only "run this function on every item and combine the results", so whatever is written
against it works on all three.
"""
