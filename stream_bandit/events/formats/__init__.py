"""The formats that messages come in. Each gives `Values`, which a mapping reads in the same way."""
