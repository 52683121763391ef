"""The disk cache: prepared views, audit facts and backbone features."""
