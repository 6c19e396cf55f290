"""PTX text to syntax trees. The text is untrusted: what is not understood is refused."""
