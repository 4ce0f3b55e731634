"""Parse package manifests into dependencies and minimum language versions.

Each format has one parser, which serves both commit mining and stack detection.
"""
