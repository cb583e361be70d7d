"""The editing panel in nerfstudio's viewer."""
