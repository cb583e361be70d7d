"""The light on the object, apart from its paint."""
