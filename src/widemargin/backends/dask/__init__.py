"""Training on a Dask cluster. Dask itself is imported only when a cluster is used."""
