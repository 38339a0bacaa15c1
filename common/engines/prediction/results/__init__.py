"""The folder that ``dgseg predict`` fills: its table, its journal, and the rules that keep what people changed."""
