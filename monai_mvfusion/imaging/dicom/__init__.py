"""DICOM files: their tags, what kind of view they are, and their pixels."""
