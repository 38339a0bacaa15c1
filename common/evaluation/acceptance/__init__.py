"""A site's acceptance test, which ``dgseg evaluate`` runs: a bundle against that site's own labels."""
