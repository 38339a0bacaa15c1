"""A bundle on disk: finding, unpacking, configs, weights, formats and their migration."""
