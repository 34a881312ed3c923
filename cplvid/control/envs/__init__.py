"""The public way to the environments. Their simulators are in `cplvid.envs`, which `ingest` also uses."""
