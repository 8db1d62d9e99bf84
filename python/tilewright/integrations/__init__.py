"""Tilewright inside other frameworks. Only a subpackage imports the framework that it is named after."""
