"""What ``dgseg report`` makes of a results folder: the cases to review, and drift. No torch."""
