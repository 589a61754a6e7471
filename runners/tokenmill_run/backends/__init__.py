"""The runners: this machine, Dask, Dataflow, and any other that Beam has."""
