from tests.networks.builders import seeded  # noqa: F401
