"""Comparing methods on unseen sites: the runs, the statistics and the report."""
