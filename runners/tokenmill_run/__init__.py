"""The command line, and launching jobs on the local runner, Dask and Dataflow."""
