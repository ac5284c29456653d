"""The Container Device Interface: spec files as drivers write them and as container runtimes apply them."""
