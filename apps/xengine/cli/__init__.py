"""The ``xengine`` command."""
