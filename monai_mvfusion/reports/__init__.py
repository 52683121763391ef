"""What people and other programs read: tables, pages, pictures and DICOM objects."""
