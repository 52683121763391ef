"""Many files to one data list: scanning, pairing, labels, splits, the audit and phantoms."""
