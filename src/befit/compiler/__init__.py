"""The phases between an imported module and a host program."""
