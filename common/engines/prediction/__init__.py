"""From images to masks, measurements and the review flag. Nothing here imports the trainer."""
