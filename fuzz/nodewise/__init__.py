"""Checks another engine on a model, node by node and as a whole."""
