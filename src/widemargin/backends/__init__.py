"""All that is particular to a Dask cluster or a GPU, and the choice between them and this machine."""
