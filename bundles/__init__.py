"""The built-in bundles, installed as ``common.bundles``."""
